#include <spool/apps/cluster/cluster.hpp>

#include <fmt/format.h>

namespace spool::app {
namespace {

std::string worker_name(const Workers& workers, int rank) {
  return fmt::format("worker {} on {}", rank, workers.host(rank));
}

}  // namespace

void join_workers(std::optional<Workers>& workers, CommandLine& line, bool shared) {
  Settings& settings = line.settings;
  workers.emplace(
      WorkersOptions{.timeout_seconds = settings.worker_timeout, .alone = !shared || settings.workers == 1});
  const int count = workers->count();
  Progress::set_silent(workers->rank() > 0);
  if (settings.workers.value_or(count) != count)
    note(fmt::format("the launcher has started {} workers, so --workers {} is passed over", count, *settings.workers));
  std::erase_if(line.given, [](const Setting& setting) { return setting.name == "workers"; });
  const bool repeatable = !settings.hosts.empty() || workers->local_count() == count;  // without the launcher
  if (count > 1 && repeatable) line.given.push_back({"workers", {std::to_string(count)}});
  const std::vector<bool> cramped = training::together(*workers, [&] {
    Device& device = settings.fit.device;
    device = workers->device(device);
    return workers->cramped();
  });
  if (const auto found = std::find(cramped.begin(), cramped.end(), true); found != cramped.end()) {
    note(worker_name(*workers, static_cast<int>(found - cramped.begin())) +
         " is bound to one core, though more are idle. Give mpirun --bind-to none, or srun --cpus-per-task");
  }
}

int give_up(const std::optional<Workers>& workers, const std::exception& error, int status,
            const std::string& message) {
  if (workers && workers->count() > 1 && !training::is_shared(error)) {
    note_from_any_worker(fmt::format("spool: {}: {}", worker_name(*workers, workers->rank()), message));
    workers->abort(status);
  }
  note("spool: " + message);
  return status;
}

std::vector<Json> gather_json(const Workers& workers, const std::function<Json()>& action) {
  std::vector<Json> results;
  for (const std::vector<uint8_t>& bytes : training::together(workers, [&] { return Json::to_cbor(action()); }))
    results.push_back(Json::from_cbor(bytes));
  return results;
}

}  // namespace spool::app

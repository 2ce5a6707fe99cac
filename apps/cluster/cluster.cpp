#include <spool/apps/cluster/cluster.hpp>

#include <fmt/format.h>

namespace spool::app {
namespace {

std::string worker_name(const Workers& workers, int rank) {
  return fmt::format("worker {} on {}", rank, workers.host(rank));
}

}  // namespace

void join_workers(std::optional<Workers>& workers, CommandLine& line, bool shared) {
  const ClusterSettings& cluster = line.settings.cluster;
  workers.emplace(WorkersOptions{.timeout_seconds = cluster.timeout, .alone = !shared || cluster.workers == 1});
  const int count = workers->count();
  Progress::set_silent(workers->rank() > 0);
  if (cluster.workers.value_or(count) != count)
    note(fmt::format("the launcher has started {} workers, so --workers {} is passed over", count, *cluster.workers));
  std::vector<Setting>& to_repeat = line.config.to_repeat;
  std::erase_if(to_repeat, [](const Setting& setting) { return setting.name == "workers"; });
  const bool repeatable = !cluster.hosts.empty() || workers->local_count() == count;  // without the launcher
  if (count > 1 && repeatable) to_repeat.push_back({"workers", {std::to_string(count)}});
  const std::vector<bool> cramped = training::together(*workers, [&] {
    Device& device = line.settings.machine.device;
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
    Progress::set_silent(false);
    note(fmt::format("spool: {}: {}", worker_name(*workers, workers->rank()), with_flags(message)));
    workers->abort(status);
  }
  note("spool: " + with_flags(message));
  return status;
}

std::vector<Json> gather_json(const Workers& workers, const std::function<Json()>& action) {
  std::vector<Json> results;
  for (const std::vector<uint8_t>& bytes : training::together(workers, [&] { return Json::to_cbor(action()); }))
    results.push_back(Json::from_cbor(bytes));
  return results;
}

}  // namespace spool::app

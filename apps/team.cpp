#include <spool/apps/team.hpp>

#include <fmt/format.h>

#include <spool/apps/stopping.hpp>
#include <spool/apps/task.hpp>

namespace spool::app {
namespace {

std::optional<Workers> workers;
std::string shared_problem;  // the last that every worker has heard of

/// The first byte of a worker's reply. The result or the message follows.
enum Reply : char { done = '0', stopped, bad_sample, bad_input, diverged, failed };

std::string reply_of(const std::function<Json()>& action) {
  const auto reply = [](Reply kind, const auto& bytes) {
    return std::string(1, kind).append(bytes.begin(), bytes.end());
  };
  const auto problem = [&](Reply kind, const std::exception& error) {
    return reply(kind, std::string_view(error.what()));
  };
  try {
    return reply(done, Json::to_cbor(action()));
  } catch (const Stopped&) {
    return {stopped};
  } catch (const data::BadSample& error) {
    return problem(bad_sample, error);
  } catch (const Error& error) {
    return problem(bad_input, error);
  } catch (const Diverged& error) {
    return problem(diverged, error);
  } catch (const std::exception& error) {
    return problem(failed, error);
  }
}

std::string worker_name(int rank) { return fmt::format("worker {} on {}", rank, team().host(rank)); }

}  // namespace

void join_team(Settings& settings) {
  const bool shared = settings.command == "train" || settings.command == "bench" || settings.command == "eval" ||
                      settings.command == "check";
  workers.emplace(
      WorkersOptions{.timeout_seconds = settings.worker_timeout, .alone = !shared || settings.workers == 1});
  set_silent(workers->rank() > 0);
  if (settings.workers.value_or(workers->count()) != workers->count())
    note(fmt::format("the launcher has started {} workers, so --workers {} is passed over", workers->count(),
                     *settings.workers));
  std::erase_if(settings.to_repeat, [](const Setting& setting) { return setting.name == "workers"; });
  const bool repeatable =
      !settings.hosts.empty() || workers->local_count() == workers->count();  // without the launcher
  if (workers->count() > 1 && repeatable) settings.to_repeat.push_back({"workers", {std::to_string(workers->count())}});
  const std::vector<Json> cramped = together([&] {
    settings.device = workers->device(settings.device);
    return workers->cramped();
  });
  if (const auto found = std::find(cramped.begin(), cramped.end(), true); found != cramped.end()) {
    note(worker_name(static_cast<int>(found - cramped.begin())) +
         " is bound to one core, though more are idle. Give mpirun --bind-to none, or srun --cpus-per-task");
  }
}

const Workers& team() { return workers.value(); }

int leave_team(int status, const std::string& problem) {
  if (!problem.empty() && workers && workers->count() > 1 &&
      (shared_problem.empty() || !problem.starts_with(shared_problem))) {
    set_silent(false);
    note(fmt::format("spool: {}: {}", worker_name(workers->rank()), problem));
    workers->abort(status);
  }
  if (!problem.empty()) note("spool: " + problem);
  workers.reset();
  return status;
}

std::vector<Json> together(const std::function<Json()>& action) {
  if (team().count() == 1) return {action()};
  const std::vector<std::string> replies = team().gather(reply_of(action));
  const auto worst =
      std::max_element(replies.begin(), replies.end(), [](const auto& a, const auto& b) { return a[0] < b[0]; });
  if (worst->front() == stopped) throw Stopped();
  if (worst->front() != done) {
    const bool everywhere = std::count(replies.begin(), replies.end(), *worst) == team().count();
    shared_problem =
        (everywhere ? "" : worker_name(static_cast<int>(worst - replies.begin())) + ": ") + worst->substr(1);
    if (worst->front() == bad_sample) throw data::BadSample(shared_problem);
    if (worst->front() == bad_input) throw Error(shared_problem);
    if (worst->front() == diverged) throw Diverged(shared_problem);
    throw std::runtime_error(shared_problem);
  }
  std::vector<Json> results(replies.size());
  std::transform(replies.begin(), replies.end(), results.begin(),
                 [](const std::string& reply) { return Json::from_cbor(reply.begin() + 1, reply.end()); });
  return results;
}

void on_every_worker(const std::function<void()>& action) {
  together([&] {
    action();
    return nullptr;
  });
}

void on_first_worker(const std::function<void()>& action) {
  on_every_worker([&] {
    if (team().rank() == 0) action();
  });
}

}  // namespace spool::app

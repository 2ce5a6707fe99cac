#include <spool/training/together.hpp>

#include <spool/data/dataset.hpp>
#include <spool/training/observer.hpp>

namespace spool {
namespace {

/// The first byte of a worker's reply, from best to worst. The result or the message follows.
enum Reply : char { done = '0', stopped, bad_sample, bad_input, diverged, failed };

std::string reply_of(const std::function<std::string()>& action) {
  const auto reply = [](Reply kind, std::string_view text) { return std::string(1, kind).append(text); };
  try {
    return reply(done, action());
  } catch (const training::Stopped&) {
    return reply(stopped, "");
  } catch (const data::BadSample& error) {
    return reply(bad_sample, error.what());
  } catch (const Error& error) {
    return reply(bad_input, error.what());
  } catch (const training::Diverged& error) {
    return reply(diverged, error.what());
  } catch (const std::exception& error) {
    return reply(failed, error.what());
  }
}

struct SharedMark {};

template <class Kind>
struct Shared : Kind, SharedMark {
  using Kind::Kind;
};

}  // namespace

std::vector<std::string> detail::together(const Workers& workers, const std::function<std::string()>& action) {
  if (workers.count() == 1) return {action()};
  std::vector<std::string> replies = workers.gather(reply_of(action));
  const auto worst =
      std::max_element(replies.begin(), replies.end(), [](const auto& a, const auto& b) { return a[0] < b[0]; });
  if (worst->front() == stopped) throw training::Stopped();
  if (worst->front() != done) {
    const auto rank = static_cast<int>(worst - replies.begin());
    const bool everywhere = std::count(replies.begin(), replies.end(), *worst) == workers.count();
    const std::string problem =
        (everywhere ? "" : text("worker ", rank, " on ", workers.host(rank), ": ")) + worst->substr(1);
    if (worst->front() == bad_sample) throw Shared<data::BadSample>(problem);
    if (worst->front() == bad_input) throw Shared<Error>(problem);
    if (worst->front() == diverged) throw Shared<training::Diverged>(problem);
    throw Shared<std::runtime_error>(problem);
  }
  for (std::string& reply : replies) reply.erase(0, 1);
  return replies;
}

void training::on_first_worker(const Workers& workers, const std::function<void()>& action) {
  together(workers, [&] {
    if (workers.rank() == 0) action();
  });
}

bool training::is_shared(const std::exception& error) { return dynamic_cast<const SharedMark*>(&error) != nullptr; }

}  // namespace spool

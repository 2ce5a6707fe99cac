// Private: what Workers asks of MPI. In a build without it, no_mpi.cpp answers.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool::mpi {

std::string version();

/// Returns the rank and the count. Once in a process.
std::pair<int, int> join(double timeout_seconds);
/// For the message after a timeout.
void name_hosts(const std::vector<std::string>& hosts);
void leave(bool together);
void abort(int status);

std::vector<std::string> gather(const std::string& own);
/// From worker 0.
void broadcast(void* data, int64_t bytes);
/// Starts to sum a CPU tensor in place. The result waits for it.
std::function<void()> sum(const Tensor& x);
/// Returns at once. The timeout runs until every worker has called this.
void expect_others();

/// Work that MPI does not see. Another thread calls these.
struct Watched {
  /// Asked once the timeout has passed with no newer `watch`. If it says no, the job ends.
  std::function<bool()> finished;
  /// Asked ten times a second. The job ends with any text that it gives.
  std::function<std::string()> failure = {};
};
void watch(Watched work);

}  // namespace spool::mpi

// Workers: the processes that train one model together, and what they can send each other.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool {

struct WorkersOptions {
  /// A worker that has waited this long for the others names the one that hangs, and ends the job.
  double timeout_seconds = 600;
  /// Work alone, whatever started this process.
  bool alone = false;
};

/// One per process. Under `mpirun` or `srun` it joins the job, and sets `thread_count` to its share of the cores.
/// Otherwise it is the only worker, and MPI is never started. Every worker must make the same calls in the same order.
class Workers {
 public:
  explicit Workers(const WorkersOptions& options = {});
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// How many processes a launcher has started with this one, or 0 if none has.
  static int launched();
  /// Such as "Open MPI v4.1.4", or "" in a build without MPI.
  static std::string mpi_version();

  int rank() const { return rank_; }
  int count() const { return static_cast<int>(hosts_.size()); }
  const std::string& host(int rank) const { return hosts_.at(rank); }
  /// The workers on this machine.
  int local_count() const { return local_count_; }
  /// Whether the launcher has bound this worker to one core, though more are idle.
  bool cramped() const { return cramped_; }
  /// This worker's own GPU, counted from `first`, or `first` if that is the CPU or the only GPU that it sees.
  Device device(Device first = Device::best()) const;

  /// Each worker's text, by rank.
  std::vector<std::string> gather(const std::string& own) const;
  /// Worker 0's tensors. The others get them on the CPU.
  NamedTensors broadcast(NamedTensors tensors) const;
  /// The sum over the workers of a float32 or bfloat16 tensor, with the same bits on all.
  Tensor sum(Tensor x) const { return sum_later(std::move(x))(); }
  /// The same beside other work, over MPI or, from a GPU, NCCL. Call the result once. On a GPU it waits for nothing.
  std::function<Tensor()> sum_later(Tensor x) const;

  /// Ends every worker at once.
  [[noreturn]] void abort(int status) const;

 private:
  int rank_ = 0, local_rank_ = 0, local_count_ = 1;
  std::vector<std::string> hosts_;
  bool cramped_ = false;
};

}  // namespace spool

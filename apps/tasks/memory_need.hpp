// How much memory a command needs, from steps on the meta device, and how --memory-budget is shared out.
#pragma once

#include <spool/apps/tasks/task.hpp>

namespace spool::app {

/// In bytes: on the CPU the process's resident memory, on a GPU the device's.
struct MemoryNeed {
  int64_t tensors;    // with no budget
  int64_t all;        // those, and all else
  int64_t least_all;  // the smallest --memory-budget
};
MemoryNeed training_need(Task& task, int64_t batch_size);

/// Builds the network on its device, after checking that batches of up to `samples` fit in the memory that is free, or
/// in --memory-budget. Returns what the steps' tapes must keep to.
TapeOptions build_if_it_fits(Task& task, int64_t samples, bool training);

struct ReadyTask {
  std::unique_ptr<Task> task;
  TapeOptions options;
};
/// `make_task` and `build_if_it_fits` on every worker, for train, bench and eval. They must find the same data.
ReadyTask ready_task(const Job& job, Purpose purpose);

}  // namespace spool::app

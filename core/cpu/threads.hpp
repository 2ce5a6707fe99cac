// Private: how the CPU kernels share out work.
#pragma once

#include <cstdint>
#include <functional>

namespace spool::cpu {

/// How many threads a `parallel_for` that starts here may use: 1 inside another one.
int usable_threads();

/// Runs task(context, index, thread) for each index below `count`, in any order, with denormals flushed to zero.
/// `thread` is below `threads`, and no two tasks that run at once have the same.
void run_tasks(int64_t count, int threads, void (*task)(const void*, int64_t, int), const void* context);

/// What a profile learns of a kernel.
struct LoopNotes {
  int64_t tasks = 1;  // of its longest loop
  double seconds = 0, flops = 0;
};
void run_taking_notes(LoopNotes& notes, const std::function<void()>& kernel);
/// From a kernel that does other arithmetic than its shapes say.
void note_flops(double flops);

}  // namespace spool::cpu

// A GPU in software, strict where a real one may forgive. It stands in for the CUDA runtime and libraries, so the
// back end's own kernels and host code run on it unchanged. It says nothing about speed, or about the real libraries.
//
// - A stream runs as late as it may: only when the host, or a stream that runs, waits for it.
// - Device memory starts as NaN, has guards at both ends, and is unreadable outside a stream's work.
// - Each load and store of a kernel is checked: it must not be in the host's memory, or between two blocks of the
// cache.
// - A block's threads run one after another from barrier to barrier, forwards in one launch and backwards in the next.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

namespace spool::emulator {

struct Counts {
  std::atomic<int64_t> launches;                       // a library's call is one, and so is a graph
  std::atomic<int64_t> allocations, synchronizations;  // pinned memory is an allocation
};
Counts& counts();
/// Counts a launch and queues it.
void enqueue_launch(cudaStream_t stream, std::function<void()> work);
/// While this is set, launches are counted and not run.
inline bool only_counting = false;

/// The GPU's bytes: 8 GiB, or SPOOL_EMULATOR_MIB.
int64_t& capacity();
/// Faults that a test may play.
inline std::atomic<bool> refuse_pinning = false;
inline bool refuse_next_allocation = false, refuse_next_execution = false;

void enqueue(cudaStream_t stream, std::function<void()> work);

/// Runs `thread` once for each thread of a grid.
void run_grid(unsigned blocks, unsigned threads, void (*thread)());
/// Each thread has its own. The linker may give all code the kernels' checked copy of an inline function, such as
/// std::function's destructor, and a loader's thread may call it while a kernel runs.
inline constinit thread_local bool in_kernel = false;
void barrier();
inline uint3 thread_index, block_index;

/// Opens device memory to the code that runs while it lives, and then checks the guards.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
};
bool is_device_memory(const void* address);

/// The addresses from which all device and pinned memory is cut. None is used twice.
constexpr size_t arena_bytes = size_t{1} << 38;
char* arena();

/// Ends the process with the status 70.
[[noreturn]] void catch_mistake(const std::string& what);

}  // namespace spool::emulator

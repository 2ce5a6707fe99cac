// A GPU in software, strict where a real one may forgive. It stands in for the CUDA runtime and libraries, so the
// back end's own kernels and host code run on it unchanged. It says nothing about speed, or about the real libraries.
//
// - A stream runs as late as it may: only when the host, or a stream that runs, waits for it.
// - Device memory starts as NaN, has guards at both ends, and is unreadable outside a stream's work.
// - A block's threads run one after another from barrier to barrier, forwards in one launch and backwards in the next.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>

namespace spool::emulator {

struct Counts {
  int64_t launches, allocations, synchronizations;  // a library's call is one launch; pinned memory is an allocation
};
Counts& counts();

/// The GPU's bytes: 8 GiB, or SPOOL_EMULATOR_MIB.
int64_t& capacity();

void enqueue(cudaStream_t stream, std::function<void()> work);

/// Runs `thread` once for each thread of a grid.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);
void barrier();
inline uint3 thread_index, block_index;

/// Opens device memory to the code that runs while it lives, and then checks the guards.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
};
bool is_device_memory(const void* address);

/// Ends the process with the status 70.
[[noreturn]] void catch_mistake(const std::string& what);

}  // namespace spool::emulator

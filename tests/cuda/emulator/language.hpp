// What nvcc adds to C++, as far as our kernels use it. With this in front, the host's compiler takes them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <spool/tests/cuda/emulator/emulator.hpp>

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __shared__
#undef __launch_bounds__
#define __shared__ static  // blocks run one at a time
#define __launch_bounds__(threads)
#define __syncthreads spool::emulator::barrier
// NOLINTEND(bugprone-reserved-identifier)
#define threadIdx spool::emulator::thread_index
#define blockIdx spool::emulator::block_index
#define rsqrtf(x) (1 / sqrtf(x))

/// More specialised than the runtime's own, so it is chosen.
template <class Body>  // NOLINTNEXTLINE(readability-identifier-naming)
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Body), const Body& body) {
  static_assert(sizeof body <= 4096 && std::is_trivially_copyable_v<Body>, "a GPU could not take these arguments");
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024) return cudaErrorInvalidConfiguration;
  ++spool::emulator::counts().launches;
  spool::emulator::enqueue(config->stream, [=] { spool::emulator::run_grid(blocks, threads, [&] { kernel(body); }); });
  return cudaSuccess;
}

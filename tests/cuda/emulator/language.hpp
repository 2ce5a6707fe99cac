// What nvcc adds to C++, as far as our kernels use it. With this in front, the host's compiler takes them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <optional>
#include <spool/tests/cuda/emulator/emulator.hpp>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __shared__
#undef __launch_bounds__
#define __shared__ static  // blocks run one at a time
#define __launch_bounds__(threads)
#define __syncthreads spool::emulator::barrier
#define __threadfence() static_cast<void>(0)
// NOLINTEND(bugprone-reserved-identifier)
#define threadIdx spool::emulator::thread_index
#define blockIdx spool::emulator::block_index
#define rsqrtf(x) (1 / sqrtf(x))

// NOLINTNEXTLINE(readability-identifier-naming)
inline unsigned atomicInc(unsigned* counter, unsigned last) {
  return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
}

/// More specialised than the runtime's own, so it is chosen.
template <class Body>  // NOLINTNEXTLINE(readability-identifier-naming)
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(const Body&), const Body& body) {
  static_assert(sizeof body <= (CUDART_VERSION >= 12010 ? 32764 : 4096) && std::is_trivially_copyable_v<Body>,
                "a GPU could not take these arguments");
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024) return cudaErrorInvalidConfiguration;
  spool::emulator::enqueue_launch(config->stream, [=] {
    static void (*running)(const Body&) = nullptr;  // static, since a kernel may not read the host's heap or stack
    static std::optional<Body> arguments;
    running = kernel;
    arguments.emplace(body);
    spool::emulator::run_grid(blocks, threads, [] { running(*arguments); });
  });
  return cudaSuccess;
}

// The vocabulary of the CUDA kernels: launches, and vectors of numbers.
//
// A kernel is a lambda, and `launch` is the only way to run one. With no <<<>>> or warp intrinsics, this folder also
// compiles for the host, where the tests' emulator runs it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <spool/core/cuda/memory.hpp>

#ifdef __CUDACC__
#define SPOOL_UNROLL_ALL _Pragma("unroll")
#define SPOOL_UNROLL_FOUR _Pragma("unroll 4")
#else
#define SPOOL_UNROLL_ALL
#define SPOOL_UNROLL_FOUR
#endif

// A kernel's argument, which its threads may index without each copying it.
#ifndef __CUDACC__
#define SPOOL_ARGUMENT(Type) const Type&
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define SPOOL_ARGUMENT(Type) const Type
#else
#define SPOOL_ARGUMENT(Type) const __grid_constant__ Type
#endif

namespace spool::cuda {

using namespace seam;  // NOLINT(google-build-using-namespace)

constexpr int block_size = 256;

template <class Body>
__global__ void __launch_bounds__(block_size) kernel(SPOOL_ARGUMENT(Body) body) {
  body(static_cast<int64_t>(blockIdx.x) * block_size + threadIdx.x);
}

/// Queues body(thread) for at least `threads` threads, in whole blocks.
template <class Body>
void launch(int64_t threads, const Body& body) {
  if (threads == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(divide_up(threads, block_size));
  config.blockDim = block_size;
  config.stream = stream();
  check(cudaLaunchKernelEx(&config, kernel<Body>, body), "a kernel's launch");
}

/// Queues body(i) for each i below `count`.
template <class Body>
void for_each(int64_t count, Body body) {
  launch(count, [=] __device__(int64_t i) {
    if (i < count) body(i);
  });
}

/// Counters on the device for `finishes_last`. They are 0 between launches.
struct Counters {
  static constexpr int64_t count = 4096;
  unsigned* all = reinterpret_cast<unsigned*>(reserve(4 * count));

  Counters() { check(cudaMemsetAsync(all, 0, 4 * count, stream()), "cudaMemsetAsync"); }
};

/// Whether this block is the last of `blocks` to get here with this counter. That one sees all that the others wrote
/// before, and so can finish their work without a second launch. Every thread of the block must call it.
__device__ inline bool finishes_last(unsigned* counter, int64_t blocks) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(counter, static_cast<unsigned>(blocks - 1)) == blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}

/// A thread's N neighbouring numbers. Kernels take 8, which is 16 bytes or more, where sizes allow, and else 1.
template <int N>
struct Vector {
  float values[N];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

/// Calls body(k) for k from 0 to N - 1, unrolled, so that vectors stay in registers.
template <int N, class Body>
__device__ __forceinline__ void each(const Body& body) {
  SPOOL_UNROLL_ALL
  for (int k = 0; k < N; ++k) body(k);
}

template <int N>
__device__ __forceinline__ Vector<N> repeat(float value) {
  Vector<N> result;
  each<N>([&](int k) { result[k] = value; });
  return result;
}

/// The widest word that moves N numbers of type T.
template <int N, class T>
using Word = std::conditional_t<N == 1, std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>, uint4>;

/// N numbers as they lie in memory. Until they are used, the load that brings them may still be under way.
template <int N, class T>
struct Packed {
  static constexpr int count = N * sizeof(T) / sizeof(Word<N, T>);
  Word<N, T> words[count];

  __device__ __forceinline__ static Packed at(const void* address, int64_t position) {
    Packed result;
    const auto* from = reinterpret_cast<const Word<N, T>*>(static_cast<const T*>(address) + position);
    each<count>([&](int k) { result.words[k] = from[k]; });
    return result;
  }

  __device__ __forceinline__ static Packed of(const Vector<N>& vector) {
    T numbers[N];
    each<N>([&](int k) { numbers[k] = static_cast<T>(vector[k]); });
    Packed result;
    memcpy(result.words, static_cast<void*>(numbers), sizeof numbers);
    return result;
  }

  __device__ __forceinline__ Vector<N> floats() const {
    T numbers[N];
    memcpy(static_cast<void*>(numbers), words, sizeof numbers);
    Vector<N> result;
    each<N>([&](int k) { result[k] = static_cast<float>(numbers[k]); });
    return result;
  }
};

template <int N, class T>
__device__ __forceinline__ Vector<N> load_as(const void* address, int64_t at) {
  return Packed<N, T>::at(address, at).floats();
}

template <int N, class T>
__device__ __forceinline__ void store_as(void* address, int64_t at, const Vector<N>& vector) {
  const auto packed = Packed<N, T>::of(vector);
  auto* to = reinterpret_cast<Word<N, T>*>(static_cast<T*>(address) + at);
  each<Packed<N, T>::count>([&](int k) { to[k] = packed.words[k]; });
}

/// The N numbers from position `at`, which is a multiple of N. All threads take the same branch.
template <int N>
__device__ __forceinline__ Vector<N> load(In from, int64_t at) {
  if (from.dtype == DType::float32) return load_as<N, float>(from.address, at);
  return from.dtype == DType::float16 ? load_as<N, __half>(from.address, at)
                                      : load_as<N, __nv_bfloat16>(from.address, at);
}

template <int N>
__device__ __forceinline__ void store(Out to, int64_t at, const Vector<N>& vector) {
  if (to.dtype == DType::float32) return store_as<N, float>(to.address, at, vector);
  to.dtype == DType::float16 ? store_as<N, __half>(to.address, at, vector)
                             : store_as<N, __nv_bfloat16>(to.address, at, vector);
}

__device__ __forceinline__ float read(In from, int64_t at) { return load<1>(from, at)[0]; }
__device__ __forceinline__ void write(Out to, int64_t at, float value) { store<1>(to, at, {value}); }

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
/// These two pass a NaN on.
__device__ inline float relu(float x) { return x < 0 ? 0 : x; }
__device__ inline float larger(float best, float x) { return x > best || std::isnan(x) ? x : best; }

__device__ __forceinline__ float activate(Activation activation, float x) {
  constexpr float zero = 0;
#define SPOOL_CASE(name, value, reads, gradient) \
  if (activation == Activation::name) return value;
  SPOOL_ACTIVATIONS(SPOOL_CASE)
#undef SPOOL_CASE
  return x;
}

/// `g` is the gradient of the activation's output, and `v` its input.
__device__ __forceinline__ float activation_gradient(Activation activation, float g, float v) {
  constexpr float zero = 0;
#define SPOOL_CASE(name, value, reads, gradient) \
  if (activation == Activation::name) return gradient;
  SPOOL_ACTIVATIONS(SPOOL_CASE)
#undef SPOOL_CASE
  return g;
}

}  // namespace spool::cuda

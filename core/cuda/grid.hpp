// The vocabulary of the CUDA kernels: launches, vectors of numbers, and tiles for sums.
//
// A kernel is a lambda, and `launch` is the only way to run one. With no <<<>>>, warp intrinsics or atomics, this
// folder also compiles for the host, where the tests' emulator runs it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <spool/core/cuda/runtime.hpp>

#ifdef __CUDACC__
#define SPOOL_UNROLL_ALL _Pragma("unroll")
#define SPOOL_UNROLL_FOUR _Pragma("unroll 4")
#else
#define SPOOL_UNROLL_ALL
#define SPOOL_UNROLL_FOUR
#endif

namespace spool::cuda {

using namespace seam;  // NOLINT(google-build-using-namespace)

constexpr int block_size = 256;

template <class Body>
__global__ void __launch_bounds__(block_size) kernel(const Body body) {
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

template <int N, class T>
__device__ __forceinline__ Vector<N> load_as(const void* address, int64_t at) {
  constexpr int count = N * sizeof(T) / sizeof(Word<N, T>);
  Word<N, T> words[count];
  each<count>([&](int k) { words[k] = reinterpret_cast<const Word<N, T>*>(static_cast<const T*>(address) + at)[k]; });
  T numbers[N];
  memcpy(static_cast<void*>(numbers), words, sizeof words);
  Vector<N> result;
  each<N>([&](int k) { result[k] = static_cast<float>(numbers[k]); });
  return result;
}

template <int N, class T>
__device__ __forceinline__ void store_as(void* address, int64_t at, const Vector<N>& vector) {
  constexpr int count = N * sizeof(T) / sizeof(Word<N, T>);
  T numbers[N];
  each<N>([&](int k) { numbers[k] = static_cast<T>(vector[k]); });
  Word<N, T> words[count];
  memcpy(words, static_cast<void*>(numbers), sizeof words);
  each<count>([&](int k) { reinterpret_cast<Word<N, T>*>(static_cast<T*>(address) + at)[k] = words[k]; });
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

struct Sum {
  static constexpr float start = 0;
  __device__ static float join(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float start = -INFINITY;
  __device__ static float join(float a, float b) { return larger(a, b); }
};

/// A thread's share of an array (outer, rows, vectors): of one column, every `step`th row of one chunk.
struct Place {
  int64_t outer, chunk, column, first, last;
  int step;
  bool leads;  // it is the one that writes its lanes' result
};

/// Shares out such an array. A group of threads is `width` columns wide, so that its loads are side by side, and
/// `lanes` rows deep. All follows from the sizes, never from the GPU, and so does the order of a sum.
struct Tiles {
  int64_t outer, rows, vectors, strips, chunks, chunk_rows;
  int width = 1, lanes = 1;

  /// The rows are cut into chunks until there are about `blocks` blocks; with 0, they are one chunk.
  Tiles(Axis sizes, int64_t blocks, int widest = 32) : outer(sizes.outer), rows(sizes.length), vectors(sizes.inner) {
    while (width < min(vectors, widest)) width *= 2;
    while (width * lanes < block_size && 4 * lanes < rows) lanes *= 2;
    strips = divide_up(vectors, width);
    chunk_rows = lanes * max(8, divide_up(rows, lanes * max(1, blocks / max(1, outer * strips))));
    chunks = max(1, divide_up(rows, chunk_rows));
  }

  int64_t threads() const { return outer * chunks * strips * width * lanes; }

  __device__ Place place(int64_t thread) const {
    const int64_t group = thread / (width * lanes), part = group / strips, chunk = part % chunks;
    const int64_t column = group % strips * width + static_cast<int>(threadIdx.x) % width;
    const bool inside = part < outer * chunks && column < vectors;
    return {part / chunks,
            chunk,
            inside ? column : 0,
            chunk * chunk_rows + lane(),
            inside ? min(rows, (chunk + 1) * chunk_rows) : 0,
            lanes,
            inside && lane() == 0};
  }

  __device__ int lane() const { return static_cast<int>(threadIdx.x) / width % lanes; }

  /// Gives each lane of a column the result of all of them. Every thread of the block must call it.
  template <class Join, int N>
  __device__ Vector<N> join(Vector<N> own) const {
    if (lanes == 1) return own;
    __shared__ float shared[N][block_size];
    const int me = static_cast<int>(threadIdx.x), my_lane = lane();
    for (int half = lanes / 2; half > 0; half /= 2) {
      if (half <= my_lane && my_lane < 2 * half) each<N>([&](int k) { shared[k][me] = own[k]; });
      __syncthreads();
      if (my_lane < half) each<N>([&](int k) { own[k] = Join::join(own[k], shared[k][me + half * width]); });
    }
    if (my_lane == 0) each<N>([&](int k) { shared[k][me] = own[k]; });
    __syncthreads();
    each<N>([&](int k) { own[k] = shared[k][me - my_lane * width]; });
    __syncthreads();
    return own;
  }

  /// Joins term(row) over the rows of the place's chunk.
  template <class Join, class Term>
  __device__ float join_rows(const Place& place, const Term& term) const {
    float total = Join::start;
    SPOOL_UNROLL_FOUR
    for (int64_t row = place.first; row < place.last; row += place.step) total = Join::join(total, term(row));
    return join<Join, 1>({total})[0];
  }
};

/// Enough blocks to fill a large GPU twice.
constexpr int64_t plenty_of_blocks = 1056;

}  // namespace spool::cuda

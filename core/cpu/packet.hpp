// The vocabulary of the CPU kernels: packets of floats, parallel loops and scratch space.
//
// This folder's headers are compiled once per instruction set, each time in a namespace of its own (SPOOL_ISA).
// They must not instantiate shared inline code, such as std::vector: the linker could hand an AVX-512 copy of it to
// the whole program. A test looks for such symbols.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <cstring>
#include <spool/core/backend/seam.hpp>
#include <spool/core/cpu/threads.hpp>
#include <spool/core/memory/allocator.hpp>
#include <utility>

#define SPOOL_UNROLL _Pragma("GCC unroll 16")

namespace spool::cpu::SPOOL_ISA {

using namespace seam;  // NOLINT(google-build-using-namespace)

/// A vector register. The compiler gives it the operators of a float, comparisons and ?: included.
using Packet = Eigen::internal::packet_traits<float>::type;
constexpr int64_t lanes = sizeof(Packet) / sizeof(float);
constexpr int64_t cache_line = 16;  // floats
constexpr Packet zero{};

/// A stride of an odd number of cache lines, so that a column of rows spreads over all of a cache's sets.
constexpr int64_t odd_stride(int64_t floats) { return (divide_up(floats, cache_line) | 1) * cache_line; }
/// The size of the fewest equal parts of `total` that are at most `most`, as a multiple of `unit`.
constexpr int64_t even_part(int64_t total, int64_t most, int64_t unit = 1) {
  return total == 0 ? unit : round_up(divide_up(total, divide_up(total, most)), unit);
}

/// Returns its argument, but hides that from the compiler. Addresses that depend on the result are then computed where
/// they are used. Otherwise the compiler may compute dozens of them before a loop, and keep them on the stack.
template <class T>
SPOOL_INLINE inline T afresh(T number) {
  asm volatile("" : "+r"(number));
  return number;
}

inline Packet repeat(float value) { return Eigen::internal::pset1<Packet>(value); }
/// a * b + c, fused where the processor can.
inline Packet madd(Packet a, Packet b, Packet c) { return Eigen::internal::pmadd(a, b, c); }
inline Packet madd(float a, Packet b, Packet c) { return madd(repeat(a), b, c); }
inline auto isnan(Packet x) { return x != x; }  // NOLINT(misc-redundant-expression)
inline Packet sqrt(Packet x) { return Eigen::internal::psqrt(x); }
/// These two pass a NaN on.
inline Packet relu(Packet x) { return x < 0.0F ? zero : x; }
inline Packet larger(Packet best, Packet x) { return x > best || isnan(x) ? x : best; }

inline Packet lane_numbers() { return Eigen::internal::plset<Packet>(0); }
/// x in the first `count` lanes, `other` in the rest.
inline Packet first_lanes(Packet x, int64_t count, Packet other = zero) {
  return count >= lanes ? x : lane_numbers() < static_cast<float>(count) ? x : other;
}

/// Lane i of the result is lane Source(i) of the operands, where the lanes of `second` follow those of `first`.
template <auto Source>
SPOOL_INLINE inline Packet shuffle(Packet first, Packet second) {
  const auto with_lanes = [=]<int... Lane>(std::integer_sequence<int, Lane...>) SPOOL_INLINE {
    return __builtin_shufflevector(first, second, Source(Lane)...);
  };
  return with_lanes(std::make_integer_sequence<int, lanes>());
}

/// Bit k says whether lane k is above 0.
inline unsigned positive_bits(Packet x) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, zero, _CMP_GT_OQ);
#elif defined(__AVX__)
  return _mm256_movemask_ps(_mm256_cmp_ps(x, zero, _CMP_GT_OQ));
#else
  const auto bits = (x > 0.0F) & decltype(x > 0.0F){1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

/// x in the lanes whose bits are set, 0 in the rest.
inline Packet where_set(unsigned bits, Packet x) {
#ifdef __AVX512F__
  return _mm512_maskz_mov_ps(static_cast<uint16_t>(bits), x);
#else
  decltype(x > 0.0F) own{};
  SPOOL_UNROLL
  for (int lane = 0; lane < lanes; ++lane) own[lane] = 1 << lane;
  return (own & static_cast<int>(bits)) != 0 ? x : zero;
#endif
}

inline Packet load(const float* from) { return Eigen::internal::ploadu<Packet>(from); }
inline void store(float* to, Packet x) { Eigen::internal::pstoreu(to, x); }

/// Reads `count` floats, or a whole packet if that is fewer; the other lanes are 0.
SPOOL_INLINE inline Packet load(const float* from, int64_t count) {
  if (count >= lanes) [[likely]] {
    return load(from);
  }
#ifdef __AVX512F__
  return Eigen::internal::ploadu<Packet>(from, static_cast<uint16_t>((1U << count) - 1));
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(lane_numbers() < static_cast<float>(count)));
#else
  Packet x = zero;
  for (int64_t lane = 0; lane < count; ++lane) x[lane] = from[lane];
  return x;
#endif
}

SPOOL_INLINE inline void store(float* to, Packet x, int64_t count) {
  if (count >= lanes) [[likely]] {
    return store(to, x);
  }
#ifdef __AVX512F__
  Eigen::internal::pstoreu<float>(to, x, static_cast<uint16_t>((1U << count) - 1));
#else
  for (int64_t lane = 0; lane < count; ++lane) to[lane] = x[lane];
#endif
}

/// Calls body(i, count) for each packet of `size` floats: `count` is `lanes`, or less for the last.
template <class Body>
SPOOL_INLINE inline void for_packets(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= size; i += lanes) body(i, lanes);
  if (i < size) body(i, size - i);
}

/// Uninitialised space from the caching allocator.
template <class T = float>
class Scratch {
 public:
  explicit Scratch(int64_t size)
      : memory_(size * static_cast<int64_t>(sizeof(T))), data_(static_cast<T*>(memory_.address())) {}
  operator T*() const { return data_; }

 private:
  detail::Memory memory_;
  T* data_;
};

/// Calls task(index, thread) for each index below `count`, on up to `threads` threads.
template <class Task>
void parallel_for(int64_t count, int threads, const Task& task) {
  const auto call = [](const void* context, int64_t index, int thread) {
    (*static_cast<const Task*>(context))(index, thread);
  };
  run_tasks(count, threads, call, &task);
}

/// Calls task(index).
template <class Task>
void parallel_for(int64_t count, const Task& task) {
  parallel_for(count, usable_threads(), [&](int64_t index, int) { task(index); });
}

/// Calls task(i, j) for each i below `rows` and j below `columns`.
template <class Task>
void parallel_grid(int64_t rows, int64_t columns, const Task& task) {
  if (usable_threads() > 1)
    return parallel_for(rows * columns, [&](int64_t index) { task(index / columns, index % columns); });
  parallel_for(1, [&](int64_t) {  // without dividing
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) task(i, j);
    }
  });
}

/// As `even_part`, but small enough to give each thread two tasks, where there are `others` for each part. Only for
/// cuts that change no bit.
inline int64_t shared_part(int64_t total, int64_t most, int64_t unit, int64_t others) {
  const int64_t threads = usable_threads();
  return even_part(total, threads == 1 ? most : min(most, max(total * others / (2 * threads * unit), 1) * unit), unit);
}

/// How many rows of `row_size` floats make a task that is worth handing to a thread.
constexpr int64_t rows_per_task(int64_t row_size) { return max(1, 16384 / max(row_size, 1)); }

/// Calls task(first, last) for ranges of the rows.
template <class Task>
void parallel_rows(int64_t rows, int64_t row_size, const Task& task) {
  const int64_t step = rows_per_task(row_size);
  parallel_for(divide_up(rows, step), [&](int64_t index) { task(index * step, min(rows, (index + 1) * step)); });
}

/// Calls body(i, count) for each packet of `size` floats, on all threads.
template <class Body>
void parallel_packets(int64_t size, const Body& body) {
  parallel_rows(size, 1, [&](int64_t first, int64_t last) {
    const Body local = body;  // so that stores cannot alias what it captured
    for_packets(last - first, [&](int64_t i, int64_t count) SPOOL_INLINE { local(first + i, count); });
  });
}

}  // namespace spool::cpu::SPOOL_ISA

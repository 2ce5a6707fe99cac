// Packets from and to memory that holds float32 or bfloat16. A bfloat16 is the upper half of a float32, so all
// arithmetic is in float32, and only loads and stores know the difference.
#pragma once

#include <spool/core/cpu/packet.hpp>

namespace spool::cpu::SPOOL_ISA {

enum class Bfloat16 : uint16_t {};

/// A packet's bits, and half of each lane's.
using Bits = uint32_t __attribute__((vector_size(sizeof(Packet))));
using HalfBits = uint16_t __attribute__((vector_size(sizeof(Packet) / 2)));

inline Bits bits_of(Packet x) { return reinterpret_cast<Bits>(x); }
inline Packet packet_of(Bits bits) { return reinterpret_cast<Packet>(bits); }

/// Each lane's nearest bfloat16, in its lower half. Ties go to the even one, and a NaN stays one.
inline Bits nearest_bfloat16(Packet x) {
  const Bits bits = bits_of(x);
  return (isnan(x) ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

inline HalfBits narrow(Packet x) {
#if defined(__AVX512BF16__)
  return reinterpret_cast<HalfBits>(_mm512_cvtneps_pbh(x));
#elif defined(__AVX2__) && !defined(__AVX512F__)
  const auto bits = reinterpret_cast<__m256i>(nearest_bfloat16(x));
  return reinterpret_cast<HalfBits>(_mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
#else
  return __builtin_convertvector(nearest_bfloat16(x), HalfBits);
#endif
}

inline Bits zero_extend(HalfBits halves) {
#if defined(__AVX512F__)
  return reinterpret_cast<Bits>(_mm512_cvtepu16_epi32(reinterpret_cast<__m256i>(halves)));
#elif defined(__AVX2__)
  return reinterpret_cast<Bits>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(halves)));
#else
  return __builtin_convertvector(halves, Bits);
#endif
}

/// Each lane has the nearest bfloat16 of `first` in its lower half, and that of `second` in its upper.
inline Packet paired(Packet first, Packet second) {
#ifdef __AVX512BF16__
  const Bits order = Bits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001U + (16U << 16);
  return reinterpret_cast<Packet>(_mm512_permutexvar_epi16(
      reinterpret_cast<__m512i>(order), reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first))));
#else
  return packet_of(nearest_bfloat16(first) | nearest_bfloat16(second) << 16);
#endif
}

inline Packet first_of_pairs(Packet pairs) { return packet_of(bits_of(pairs) << 16); }
inline Packet second_of_pairs(Packet pairs) { return packet_of(bits_of(pairs) & 0xffff0000U); }

/// Reads `count` numbers as bfloat16, or a packet's worth if that is fewer; the other lanes are 0.
SPOOL_INLINE inline HalfBits load_halves(const float* from, int64_t count) { return narrow(load(from, count)); }
SPOOL_INLINE inline HalfBits load_halves(const Bfloat16* from, int64_t count) {
  HalfBits halves{};
  if (count >= lanes) [[likely]] {
    std::memcpy(&halves, from, sizeof halves);
    return halves;
  }
#ifdef __AVX512F__
  return reinterpret_cast<HalfBits>(_mm256_maskz_loadu_epi16(static_cast<uint16_t>((1U << count) - 1), from));
#else
  for (int64_t lane = 0; lane < count; ++lane) halves[lane] = static_cast<uint16_t>(from[lane]);
  return halves;
#endif
}

SPOOL_INLINE inline Packet load(const Bfloat16* from, int64_t count = lanes) {
  return packet_of(zero_extend(load_halves(from, count)) << 16);
}

SPOOL_INLINE inline void store(Bfloat16* to, Packet x, int64_t count = lanes) {
  const HalfBits halves = narrow(x);
  if (count >= lanes) [[likely]] {
    std::memcpy(to, &halves, sizeof halves);
    return;
  }
#ifdef __AVX512F__
  _mm256_mask_storeu_epi16(to, static_cast<uint16_t>((1U << count) - 1), reinterpret_cast<__m256i>(halves));
#else
  for (int64_t lane = 0; lane < count; ++lane) to[lane] = static_cast<Bfloat16>(halves[lane]);
#endif
}

/// Calls body(pointer) with the numbers under their own type, so that a hot loop is compiled for each.
template <class Body>
SPOOL_INLINE inline auto with_type(In numbers, const Body& body) {
  return numbers.dtype == DType::float32 ? body(static_cast<const float*>(numbers.address))
                                         : body(static_cast<const Bfloat16*>(numbers.address));
}
template <class Body>
SPOOL_INLINE inline auto with_type(Out numbers, const Body& body) {
  return numbers.dtype == DType::float32 ? body(static_cast<float*>(numbers.address))
                                         : body(static_cast<Bfloat16*>(numbers.address));
}

// Other loops use an In or an Out as they would a pointer, for a branch at each access.

inline int64_t number_bytes(In numbers) { return numbers.dtype == DType::float32 ? 4 : 2; }
SPOOL_INLINE inline In operator+(In numbers, int64_t i) {
  return {static_cast<const char*>(numbers.address) + i * number_bytes(numbers), numbers.dtype};
}
SPOOL_INLINE inline Out operator+(Out numbers, int64_t i) {
  return {static_cast<char*>(numbers.address) + i * number_bytes(numbers), numbers.dtype};
}
SPOOL_INLINE inline Packet load(In from, int64_t count) {
  return with_type(from, [=](const auto* numbers) SPOOL_INLINE { return load(numbers, count); });
}
SPOOL_INLINE inline void store(Out to, Packet x, int64_t count) {
  with_type(to, [=](auto* numbers) SPOOL_INLINE { store(numbers, x, count); });
}
inline float load_one(In from) { return load(from, 1)[0]; }

/// Whether to write an array past the caches. An ordinary store first reads its line from memory, which is a third of
/// the traffic of a copy. A streaming store does not, but it must fill the line, and it pays only for an array that the
/// threads' caches would not keep.
inline bool suits_streaming(In array, int64_t rows, int64_t columns) {
  constexpr int64_t cached_per_thread = 4 << 20;  // bytes
  const int64_t row_bytes = columns * number_bytes(array);
  return lanes == cache_line && row_bytes % 64 == 0 && reinterpret_cast<uintptr_t>(array.address) % 64 == 0 &&
         rows * row_bytes > cached_per_thread * usable_threads();
}
template <class T>
SPOOL_INLINE inline void store(T* to, Packet x, int64_t count, [[maybe_unused]] bool streaming) {
#ifdef __AVX512F__
  if (sizeof(T) == sizeof(float) && streaming) return _mm512_stream_ps(reinterpret_cast<float*>(to), x);
  if (streaming) return _mm256_stream_si256(reinterpret_cast<__m256i*>(to), reinterpret_cast<__m256i>(narrow(x)));
#endif
  store(to, x, count);
}

inline void copy_numbers(In from, Out to, int64_t size) {
  for_packets(size, [=](int64_t i, int64_t count) SPOOL_INLINE { store(to + i, load(from + i, count), count); });
}

inline void clear_numbers(Out to, int64_t size) { std::memset(to.address, 0, size * number_bytes(to)); }

}  // namespace spool::cpu::SPOOL_ISA

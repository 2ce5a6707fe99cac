// The instructions that multiply bfloat16 and bytes, each with a plain model. A build that lacks the instructions runs
// the models, so every processor can test the kernels that use them.
//
// They work on cells: 32 bits that hold the numbers of two neighbouring steps of a sum, the first in the lower half, or
// four bytes. A cell travels as a float, so the loop nests move cells just as they move float32.
#pragma once

#include <spool/core/cpu/numbers.hpp>

namespace spool::cpu::SPOOL_ISA {

/// AVX-512 BF16: in each lane, sum + the two products of a's cell with b's.
inline Packet dot_pairs(Packet a, Packet b, Packet sum) {
#ifdef __AVX512BF16__
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
#else
  return madd(first_of_pairs(a), first_of_pairs(b), madd(second_of_pairs(a), second_of_pairs(b), sum));
#endif
}

using Integers = int32_t __attribute__((vector_size(sizeof(Packet))));
using Shorts = int16_t __attribute__((vector_size(sizeof(Packet))));

/// VNNI: in each lane, an int32 sum + the four products of a's unsigned bytes with b's signed ones. It is written out,
/// so that a build for processors that may lack it can have it too.
SPOOL_INLINE inline Packet dot_vnni([[maybe_unused]] Packet a, [[maybe_unused]] Packet b, Packet sum) {
#if defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVX2__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
  return sum;
}

/// The same without VNNI, for two cells of each. Four products at a time are added in 16 bits. quantization.hpp scales
/// b so that those cannot overflow, and so every form gives the same sums.
SPOOL_INLINE inline Packet dot_bytes(const Packet* a, const Packet* b, Packet sum) {
#if defined(__AVX512F__)
  const auto pairs = [&](int i) SPOOL_INLINE { return Shorts(_mm512_maddubs_epi16(__m512i(a[i]), __m512i(b[i]))); };
  return Packet(Integers(sum) + Integers(_mm512_madd_epi16(__m512i(pairs(0) + pairs(1)), _mm512_set1_epi16(1))));
#elif defined(__AVX2__)
  const auto pairs = [&](int i) SPOOL_INLINE { return Shorts(_mm256_maddubs_epi16(__m256i(a[i]), __m256i(b[i]))); };
  return Packet(Integers(sum) + Integers(_mm256_madd_epi16(__m256i(pairs(0) + pairs(1)), _mm256_set1_epi16(1))));
#else
  auto total = Integers(sum);
  for (int i = 0; i < 2; ++i) {
    for (int shift = 0; shift < 32; shift += 8)
      total += Integers(bits_of(a[i]) << shift >> 24) * (Integers(bits_of(b[i]) << shift) >> 24);
  }
  return Packet(total);
#endif
}

/// AMX: eight registers, each a square of 16 x 16 floats or cells. In memory, its rows are `step` floats apart.
/// multiply<Sum, A, B> adds the matrix product of the cells in A and in B to the floats in Sum.
#ifdef __AVX512BF16__
class Amx {
 public:
  static constexpr int side = 16;

  // GCC 12's intrinsics do not tell the compiler which memory they touch, so these are written out.
  Amx() {
    static constexpr struct {
      uint8_t palette = 1, unused[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {side, side, side, side, side, side, side, side};
    } shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  ~Amx() { asm volatile("tilerelease"); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  template <int To>
  void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(To));
  }
  template <int To>
  void load(const float* from, int64_t step) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(step), "i"(To) : "memory");
  }
  /// For what is read once, and should push nothing out of L1.
  template <int To>
  void stream(const float* from, int64_t step) {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(step), "i"(To) : "memory");
  }
  template <int From>
  void store(float* to, int64_t step) const {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(step), "i"(From) : "memory");
  }
  template <int Sum, int A, int B>
  void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(A), "i"(B));
  }
};
#else
class Amx {
 public:
  static constexpr int side = 16;

  template <int To>
  void clear() {
    std::memset(squares_[To], 0, sizeof squares_[To]);
  }
  template <int To>
  void load(const float* from, int64_t step) {
    for (int row = 0; row < side; ++row) std::memcpy(squares_[To][row], from + row * step, side * sizeof(float));
  }
  template <int To>
  void stream(const float* from, int64_t step) {
    load<To>(from, step);
  }
  template <int From>
  void store(float* to, int64_t step) const {
    for (int row = 0; row < side; ++row) std::memcpy(to + row * step, squares_[From][row], side * sizeof(float));
  }
  template <int Sum, int A, int B>
  void multiply() {
    multiply(squares_[Sum], squares_[A], squares_[B]);
  }

 private:
  using Square = Packet[side][side / lanes];

  __attribute__((noinline)) static void multiply(Square& sums, const Square& a, const Square& b) {
    for (int k = 0; k < side; ++k) {
      for (int row = 0; row < side; ++row) {
        const Packet cell = repeat(a[row][k / lanes][k % lanes]);
        for (int v = 0; v < side / lanes; ++v) sums[row][v] = dot_pairs(cell, b[k][v], sums[row][v]);
      }
    }
  }

  Square squares_[8];
};
#endif

}  // namespace spool::cpu::SPOOL_ISA

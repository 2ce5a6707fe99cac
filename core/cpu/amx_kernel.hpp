// The micro-kernel for AMX. Four registers hold 32 x 32 sums, and each step multiplies two squares of the left operand
// by two of a panel. 32 rows of the left stay in L1 while the panels stream past them from L2.
//
// It is so fast that a core would mostly wait for memory, so each step also asks for a few lines that are needed next.
#pragma once

#include <spool/core/cpu/micro_kernel.hpp>

namespace spool::cpu::SPOOL_ISA {

/// One or two squares of rows from `row` on, against one or two of columns.
template <bool TwoDown, bool TwoAcross>
void multiply_squares(Amx& amx, const Product& p, int64_t row, int64_t column, const float* right) {
  constexpr int side = Amx::side;
  const int64_t left_step = p.left[1] - p.left[0], right_step = p.right_step, out_step = p.out[1] - p.out[0];
  const float *upper = p.left[row] + p.left_offset, *lower = upper + side * left_step;
  float* out = p.out[row] + p.out_offset + column;
  const auto for_sums = [&](const auto& visit) SPOOL_INLINE {
    visit.template operator()<0>(out);
    if constexpr (TwoAcross) visit.template operator()<1>(out + side);
    if constexpr (TwoDown) visit.template operator()<2>(out + side * out_step);
    if constexpr (TwoDown && TwoAcross) visit.template operator()<3>(out + side * out_step + side);
  };
  for_sums([&]<int Sum>(float* sums) SPOOL_INLINE { p.resume ? amx.stream<Sum>(sums, out_step) : amx.clear<Sum>(); });
  for (int64_t k = 0, depth = p.depth; k < depth; k += side, right += side * right_step) {
    amx.load<4>(upper + k, left_step);
    amx.stream<6>(right, right_step);
    amx.multiply<0, 4, 6>();
    if constexpr (TwoDown) amx.load<5>(lower + k, left_step), amx.multiply<2, 5, 6>();
    if constexpr (TwoAcross) amx.stream<7>(right + side, right_step), amx.multiply<1, 4, 7>();
    if constexpr (TwoDown && TwoAcross) amx.multiply<3, 5, 7>();
    p.fetcher->step();
  }
  for_sums([&]<int Sum>(float* sums) SPOOL_INLINE { amx.store<Sum>(sums, out_step); });
}

/// `multiply` for one tap of pairs. The rows of the left and of the output must be evenly spaced, and all three
/// operands must reach to whole squares. It needs a fetcher.
inline void multiply_squares(const Product& p) {
  static constexpr decltype(&multiply_squares<true, true>) by_shape[2][2] = {
      {multiply_squares<false, false>, multiply_squares<false, true>},
      {multiply_squares<true, false>, multiply_squares<true, true>}};
  Amx amx;
  for (int64_t row = 0; row < p.rows; row += 2 * Amx::side) {
    const float* right = p.right;
    for (int64_t column = 0; column < p.columns; column += p.width, right += p.panel_step)
      by_shape[p.rows - row > Amx::side][p.columns - column > Amx::side](amx, p, row, column, right);
  }
}

inline double spin_squares(int64_t rounds) {
  const int64_t tasks = int64_t{4} * usable_threads();
  parallel_for(tasks, [=](int64_t) {
    const float zeros[Amx::side] = {};
    Amx amx;
    amx.clear<0>(), amx.clear<1>(), amx.clear<2>(), amx.clear<3>();
    amx.load<4>(zeros, 0), amx.load<5>(zeros, 0);
    for (int64_t round = 0; round < rounds; ++round)
      amx.multiply<0, 4, 5>(), amx.multiply<1, 4, 5>(), amx.multiply<2, 4, 5>(), amx.multiply<3, 4, 5>();
  });
  return 4.0 * static_cast<double>(tasks * rounds * 4 * Amx::side * Amx::side * Amx::side);
}

}  // namespace spool::cpu::SPOOL_ISA

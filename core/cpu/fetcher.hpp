// Prefetching for the tiles. A core can wait for only a few cache lines at once, so what a product needs next is asked
// for bit by bit, while it multiplies.
#pragma once

#include <spool/core/cpu/packet.hpp>

namespace spool::cpu::SPOOL_ISA {

/// A rectangle of memory: rows of `lines` cache lines, `step` bytes apart. It need not exist.
struct Ahead {
  const char* first = nullptr;
  int64_t step = 0, lines = 0, rows = 0;
  int64_t line_step = 64;  // only a tile takes another
};

/// Brings up to four rectangles into L2, in even parts.
class Fetcher {
 public:
  void add(const Ahead& wanted) {
    if (wanted.lines * wanted.rows <= 0) return;
    wanted_[count_++] = wanted;
    lines_ += wanted.lines * wanted.rows;
  }
  /// After the last `add`: `step` will be called about this often.
  void spread_over(int64_t steps) { rate_ = min(divide_up(lines_, max(steps, 1)), 32); }

  SPOOL_INLINE void step() {
    for (int64_t due = rate_; due > 0;) {
      if (at_ == end_ && !next_row()) return;
      const int64_t lines = min(due, (end_ - at_) / 64);
      for (int64_t line = 0; line < lines; ++line) __builtin_prefetch(at_ + 64 * line, 0, 2);
      at_ += 64 * lines;
      due -= lines;
    }
  }

 private:
  SPOOL_INLINE bool next_row() {
    if (current_ == count_) return false;
    Ahead& wanted = wanted_[current_];
    at_ = wanted.first;
    end_ = at_ + 64 * wanted.lines;
    wanted.first += wanted.step;
    if (--wanted.rows == 0) ++current_;
    return true;
  }

  Ahead wanted_[4];
  const char *at_ = nullptr, *end_ = nullptr;
  int64_t count_ = 0, current_ = 0, lines_ = 0, rate_ = 0;
};

}  // namespace spool::cpu::SPOOL_ISA

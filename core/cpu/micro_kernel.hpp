// The micro-kernel behind matrix products and convolutions, for float32, pairs of bfloat16, and fours of bytes.
//
// It keeps a tile of the output in registers: 6 rows of 4 packets with 32 registers, 6 of 2 with 16, and 8 rows where
// the output is narrower. Each step loads one row of a panel of the right operand, and broadcasts one number from each
// of the tile's rows of the left. Those rows are reached through pointers, one set per filter tap, so a convolution
// needs no im2col buffer: a pixel in the padding is a pointer to zeros.
#pragma once

#include <spool/core/cpu/fetcher.hpp>
#include <spool/core/cpu/instructions.hpp>
#include <spool/core/cpu/tile.hpp>

namespace spool::cpu::SPOOL_ISA {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int tile_packets = 4;
#else
constexpr int tile_packets = 2;
#endif

/// How many columns one panel of the right operand holds.
constexpr int64_t panel_width(int64_t columns) { return min(tile_packets * lanes, round_up(columns, lanes)); }

/// How many cells of each operand a step of the tile takes.
template <Tile Kind>
constexpr int step_cells = Kind == Tile::bytes ? 2 : 1;

/// a * b + c.
template <Tile Kind>
SPOOL_INLINE inline Packet step(const Packet* a, const Packet* b, Packet c) {
  if constexpr (Kind == Tile::bytes) return dot_bytes(a, b, c);
  if constexpr (Kind == Tile::vnni) return dot_vnni(*a, *b, c);
  return Kind == Tile::dot ? dot_pairs(*a, *b, c) : madd(*a, *b, c);
}

/// out(r, c) = the sum over taps t and steps k of left(t, r, k) * right(t * depth + k, c).
struct Product {
  int64_t rows = 0, columns, taps = 1, depth;

  const float* const* left;  // left(t, r, k) = left[t * rows + r][left_offset + k * left_step]
  int64_t left_offset = 0, left_step = 1;

  const float* right;  // right(k, c) = right[c / width * panel_step + k * right_step + c % width], readable to the
  int64_t right_step, panel_step, width;  // end of the last packet

  float* const* out = nullptr;  // out(r, c) = out[r][out_offset + c]
  int64_t out_offset = 0;
  bool add = false;     // to what is there
  bool resume = false;  // the sums begin with what is there, so a depth that comes in pieces gives the same bits
  // If given, the sums of pairs end here and not in `out`: (r, c) goes to result[result_rows[r] + c].
  Out result = {};
  const int64_t* result_rows = nullptr;
  bool streaming = true;  // the first tiles of each panel fetch the next panel
  Ahead ahead = {};
  Fetcher* fetcher = nullptr;  // for what is less urgent: it takes a step before each tile

  /// For panels that are in cache already: this is fetched instead, a row in each step of a tile.
  void fetch(Ahead next) { streaming = false, ahead = next; }
};

/// One tile: `Rows` rows from `row` on, and `count` columns from `column` on. Each step also prefetches a line of
/// `ahead`.
template <Tile Kind, int Rows, int Packets>
SPOOL_INLINE inline void multiply_tile(const Product& p, int64_t row, int64_t column, int64_t count, const float* right,
                                       const char* ahead, int64_t ahead_step) {
  constexpr int cells = step_cells<Kind>;
  const bool has_result = Kind == Tile::dot && p.result.address != nullptr;
  Packet sums[Rows][Packets];
  // These call visit(sum, address, v) for each packet: with its place in `out`, or with that of the finished sum.
  const auto for_sums = [&](const auto& row_at, const auto& visit) SPOOL_INLINE {
    const int64_t top = afresh(row);
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
      auto* first = afresh(row_at(top + r) + column);
      SPOOL_UNROLL for (int v = 0; v < Packets; ++v) visit(sums[r][v], first + v * lanes, v);
    }
  };
  const auto in_out = [&](const auto& visit) SPOOL_INLINE {
    for_sums([out = p.out, offset = p.out_offset](int64_t r) SPOOL_INLINE { return out[r] + offset; }, visit);
  };
  const auto at_end = [&](const auto& visit) SPOOL_INLINE {
    if (!has_result) return in_out(visit);
    with_type(p.result, [&, rows = p.result_rows](auto* result) SPOOL_INLINE {
      for_sums([=](int64_t r) SPOOL_INLINE { return result + rows[r]; }, visit);
    });
  };
  if (Kind == Tile::floats || has_result) {  // a buffer is in cache already
    at_end([](Packet&, const auto* to, int v) SPOOL_INLINE {
      if (v * lanes * sizeof(*to) % 64 == 0) __builtin_prefetch(to, 1);
    });
  }
  if (p.resume) {
    in_out([](Packet& sum, const float* out, int) SPOOL_INLINE { sum = load(out); });
  } else {
    SPOOL_UNROLL for (int i = 0; i < Rows; ++i) SPOOL_UNROLL for (int v = 0; v < Packets; ++v) sums[i][v] = zero;
  }
  const int64_t left_step = p.left_step, right_step = p.right_step, end = p.left_offset + p.depth * left_step;
  for (int64_t tap = 0, taps = p.depth > 0 ? p.taps : 0; tap < taps; ++tap) {
    const float* left[Rows];
    SPOOL_UNROLL for (int r = 0; r < Rows; ++r) left[r] = p.left[tap * p.rows + row + r];
    int64_t k = p.left_offset;
    do {
      Packet panel_row[Packets][cells];
      SPOOL_UNROLL for (int i = 0; i < cells; ++i, right += right_step) {
        SPOOL_UNROLL for (int v = 0; v < Packets; ++v) panel_row[v][i] = load(right + v * lanes);
      }
      __builtin_prefetch(ahead, 0, 2);
      ahead += cells * ahead_step;
      SPOOL_UNROLL for (int r = 0; r < Rows; ++r) {
        Packet number[cells];
        SPOOL_UNROLL for (int i = 0; i < cells; ++i) number[i] = repeat(left[r][k + i]);
        SPOOL_UNROLL for (int v = 0; v < Packets; ++v) sums[r][v] = step<Kind>(number, panel_row[v], sums[r][v]);
      }
      k += cells * left_step;
    } while (k != end);
  }
  const auto write = [&](int64_t columns) SPOOL_INLINE {
    const auto filled = [=](int v) { return v + 1 < Packets ? lanes : columns - v * lanes; };
    if (p.add)
      return at_end([&](Packet sum, auto* to, int v) SPOOL_INLINE { store(to, sum + load(to, filled(v)), filled(v)); });
    at_end([&](Packet sum, auto* to, int v) SPOOL_INLINE { store(to, sum, filled(v)); });
  };
  count == Packets* lanes ? write(Packets * lanes) : write(count);
}

/// One panel against the rows from `row` on, in the tallest tiles that fit. Each fetches a column of what is ahead;
/// `line` counts those.
template <Tile Kind, int Packets,
          int Rows = (2 * Packets <= tile_packets ? 8
                      : step_cells<Kind> == 1     ? 6
                                                  : 4)>
__attribute__((noinline)) void multiply_panel(const Product& p, int64_t row, int64_t column, int64_t count,
                                              const float* right, int64_t& line) {
  const int64_t fetched = p.taps * p.depth * lanes / 2;
  const float* next = right + p.panel_step;
  for (int64_t tile = 0; row + Rows <= p.rows; row += Rows, ++tile) {
    if (p.fetcher != nullptr) p.fetcher->step();
    const bool own = line < p.ahead.lines, fetch = p.streaming && p.right_step == p.width && tile < 2 * tile_packets;
    const char* ahead = own ? p.ahead.first + line++ * p.ahead.line_step
                            : reinterpret_cast<const char*>(fetch ? next + tile * fetched : right);
    multiply_tile<Kind, Rows, Packets>(p, row, column, count, right, ahead, own ? p.ahead.step : sizeof(Packet) / 2);
  }
  if constexpr (Rows > 1) {
    if (row < p.rows) multiply_panel<Kind, Packets, (Rows > 4 ? 4 : Rows / 2)>(p, row, column, count, right, line);
  }
}

template <Tile Kind>
void multiply(const Product& p) {
  using Panel = void (*)(const Product&, int64_t, int64_t, int64_t, const float*, int64_t&);
  static constexpr Panel by_width[] = {multiply_panel<Kind, 1>, multiply_panel<Kind, 2>,
                                       multiply_panel<Kind, min(3, tile_packets)>, multiply_panel<Kind, tile_packets>};
  const float* right = p.right;
  int64_t line = 0;
  for (int64_t column = 0; column < p.columns; column += p.width, right += p.panel_step) {
    const int64_t count = min(p.width, p.columns - column), packets = divide_up(count, lanes);
    by_width[packets - 1](p, 0, column, count, right, line);
  }
}

/// The most that a tile could do: as many sums, with nothing to load.
template <Tile Kind>
double spin(int64_t rounds) {
  constexpr int chains = 6 * tile_packets;
  const int64_t tasks = int64_t{4} * usable_threads();
  parallel_for(tasks, [=](int64_t task) {
    const Packet factor = repeat(1 / static_cast<float>(task + 2));
    Packet sums[chains];
    _Pragma("GCC unroll 24") for (int i = 0; i < chains; ++i) sums[i] = repeat(static_cast<float>(i));
    for (int64_t round = 0; round < rounds; ++round) {
      _Pragma("GCC unroll 24") for (Packet& sum : sums) sum = step<Kind>(&factor, &factor, sum);
    }
    _Pragma("GCC unroll 24") for (const Packet sum : sums) { [[maybe_unused]] const volatile Packet kept = sum; }
  });
  return 2.0 * static_cast<double>(tasks * rounds * chains * lanes);
}

}  // namespace spool::cpu::SPOOL_ISA

// The loop nest of dense layers with few rows, as in decoding: out^T = weights x^T. The weights, which are far the
// larger operand, are then the tile's left, so they are read once, where they lie, and never packed. Each sum has the
// order that it has in product.hpp, so a row's result does not depend on how many rows there are.
#pragma once

#include <spool/core/cpu/column_product.hpp>
#include <spool/core/cpu/product.hpp>

namespace spool::cpu::SPOOL_ISA {

constexpr int64_t most_turned_rows = 256;

/// `weights` is (columns, depth).
inline void turned_product(const Matmul& m, In x, const float* weights, const Epilogue& epilogue, Out out) {
  constexpr int64_t slice = 512, unit = 24, strip = 4 * unit;  // a unit is whole tiles, of 6 rows or of 8
  const int64_t depth = m.depth, width = panel_width(m.rows), padded = round_up(m.rows, width),
                panel_count = padded / width;
  const Scratch<> packed(padded * depth);
  const Panels panels{packed, width, depth * width};
  parallel_rows(panel_count, depth * width, [&](int64_t panel, int64_t end) {
    pack({}, {x + panel * width * depth, depth, true}, depth, min(end * width, m.rows) - panel * width,
         {packed + panel * panels.step, width, panels.step});
  });

  const Finisher finisher(epilogue, out, 1, m.columns);
  int64_t offsets[most_turned_rows];
  for (int64_t r = 0; r < m.rows; ++r) offsets[r] = r * m.columns;
  const int64_t columns = shared_part(m.columns, strip, unit, 1), strips = divide_up(m.columns, columns),
                step = odd_stride(padded);
  const int threads = static_cast<int>(min(usable_threads(), strips));
  const Scratch<> spaces(threads * 2 * strip * step);

  parallel_for(strips, threads, [&](int64_t task, int thread) {
    const int64_t column = task * columns, count = min(columns, m.columns - column);
    float *turned = spaces + thread * 2 * strip * step, *sums = turned + strip * step;
    const float* left[strip];
    float* to[strip];
    for (int64_t c = 0; c < count; ++c) left[c] = weights + (column + c) * depth, to[c] = turned + c * step;
    for (int64_t c = 0; c < count; c += unit) {
      for (int64_t k = 0; k < depth; k += slice) {
        const int64_t steps = min(slice, depth - k), tiles = panel_count * (2 * width <= tile_packets * lanes ? 3 : 4);
        const int64_t bytes = divide_up(unit * sizeof(float), tiles);  // of the next unit, that each step fetches
        multiply<Tile::floats>({.rows = min(unit, count - c),
                                .columns = round_up(m.rows, lanes),
                                .depth = steps,
                                .left = left + c,
                                .left_offset = k,
                                .right = panels.below(k).first,
                                .right_step = panels.width,
                                .panel_step = panels.step,
                                .width = width,
                                .out = to + c,
                                .add = k > 0,
                                .streaming = false,
                                .ahead = {reinterpret_cast<const char*>(left[c] + unit * (depth + k)), bytes, tiles,
                                          steps, bytes * steps}});
      }
    }
    transpose(turned, step, count, m.rows, sums, strip);
    finisher.finish({0, offsets, m.rows, column, count, sums, strip});
  });
}

}  // namespace spool::cpu::SPOOL_ISA

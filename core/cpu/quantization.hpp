// Floats to the bytes of the int8 tile, and its sums back to floats. No calibration is needed.
//
// Each row of activations has its own scale and zero point, so a sample's result does not depend on its batch. Each
// column of weights has its own scale. The depth goes in blocks of 64, and cell j of a block holds its numbers j,
// j + 16, j + 32 and j + 48, so that packets of any width make the same cells without a shuffle.
#pragma once

#include <spool/core/cpu/packing.hpp>

namespace spool::cpu::SPOOL_ISA::int8 {

constexpr int64_t block_cells = 16, block = 4 * block_cells;

constexpr int64_t cells_of(int64_t depth) { return divide_up(depth, block) * block_cells; }

/// Calls body(cell, x) with the four packets of numbers that make each packet of cells.
template <class Body>
SPOOL_INLINE inline void for_cells(const float* numbers, int64_t depth, const Body& body) {
  for (int64_t first = 0; first < depth; first += block) {
    SPOOL_UNROLL for (int64_t j = 0; j < block_cells; j += lanes) {
      Packet x[4];
      SPOOL_UNROLL for (int64_t i = 0, k = first + j; i < 4; ++i, k += block_cells) x[i] =
          load(numbers + k, max(depth - k, 0));
      body(first / 4 + j, x);
    }
  }
}

inline float largest_lane(Packet x) {
  Packet best = zero;
  for (int64_t lane = 0; lane < lanes; ++lane) best = larger(best, repeat(x[lane]));
  return best[0];
}

inline Integers nearest(Packet x) { return __builtin_convertvector(Eigen::internal::print(x), Integers); }

struct Scale {
  float size;      // of one level
  int32_t offset;  // for a row of activations, the level of 0; for a column of weights, the sum of its levels
};

/// A NaN or an infinity makes the size NaN.
inline Scale quantize_activations(const float* x, int64_t depth, float* cells) {
  Packet above = zero;
  Packet below = zero;
  Packet faults = zero;
  for_packets(depth, [&](int64_t k, int64_t count) SPOOL_INLINE {
    const Packet own = load(x + k, count);
    above = own > above ? own : above, below = own < below ? own : below;
    faults = packet_of(bits_of(faults) | bits_of(own - own));  // NOLINT(misc-redundant-expression)
  });
  const float low = largest_lane(-below), range = low + largest_lane(above) + largest_lane(faults);
  const float levels = range > 1e-30F ? 255 / range : 0;
  const Integers origin = nearest(repeat(low * levels));
  for_cells(x, depth, [&](int64_t cell, const Packet* four) SPOOL_INLINE {
    Bits bytes{};
    SPOOL_UNROLL for (int i = 0; i < 4; ++i) {
      const Integers level = nearest(four[i] * levels) + origin;
      bytes |= Bits(level < 255 ? level : 255) << 8 * i;
    }
    store(cells + cell, packet_of(bytes));
  });
  return {range / 255, origin[0]};
}

/// In each four weights that `dot_bytes` adds in 16 bits,
/// those of one sign come to at most 126 levels, or 128 after rounding. 255 times that fits.
inline Scale quantize_weights(const float* weights, int64_t depth, float* cells) {
  Packet widest = zero;
  for_cells(weights, depth, [&](int64_t, const Packet* four) SPOOL_INLINE {
    for (const int i : {0, 2}) {
      for (const Packet pairs : {relu(four[i]) + relu(four[i + 1]), relu(-four[i]) + relu(-four[i + 1])})
        widest = larger(widest, pairs + shuffle<[](int lane) { return lane ^ 1; }>(pairs, pairs));
    }
  });
  const float range = largest_lane(widest), levels = range > 1e-30F ? 126 / range : 0;
  Integers sums{};
  for_cells(weights, depth, [&](int64_t cell, const Packet* four) SPOOL_INLINE {
    Bits bytes{};
    SPOOL_UNROLL for (int i = 0; i < 4; ++i) {
      const Integers level = nearest(four[i] * levels);
      sums += level;
      bytes |= Bits(level & 255) << 8 * i;
    }
    store(cells + cell, packet_of(bytes));
  });
  int32_t sum = 0;
  for (int64_t lane = 0; lane < lanes; ++lane) sum += sums[lane];
  return {range / 126, sum};
}

/// Those of all rows or all columns. The offsets are small enough to be floats.
struct Scales {
  float *size, *offset;

  static constexpr int64_t floats(int64_t count) { return 2 * round_up(count, cache_line); }
  Scales(float* space, int64_t count) : size(space), offset(space + floats(count) / 2) {}
  void set(int64_t i, Scale found) const { size[i] = found.size, offset[i] = static_cast<float>(found.offset); }
};

/// The weights (depth, columns) to panels.
inline void pack_weights(const Matrix& weights, int64_t depth, int64_t columns, const Panels& to,
                         const Scales& scales) {
  const int64_t cells = cells_of(depth);
  parallel_for(divide_up(columns, to.width), [&](int64_t panel) {
    const int64_t first = panel * to.width, count = min(to.width, columns - first);
    const Scratch<> rows(count * cells), gathered(depth);
    for (int64_t c = 0; c < count; ++c) {
      const float* own = weights.from(0, first + c).data.floats();
      for (int64_t k = 0; k < depth && !weights.transposed; ++k) gathered[k] = own[k * weights.step];
      scales.set(first + c, quantize_weights(weights.transposed ? own : gathered, depth, rows + c * cells));
    }
    pack({}, {{rows}, cells, true}, cells, count, {to.first + panel * to.step, to.width, to.step});
  });
}

/// Turns the tile's sums for some columns of a row into floats, in place.
inline void restore(float* sums, const Scales& left, int64_t row, const Scales& right, int64_t column, int64_t count) {
  const float size = left.size[row];
  const auto origin = static_cast<int32_t>(left.offset[row]);
  for_packets(count, [&](int64_t c, int64_t n) SPOOL_INLINE {
    const Integers exact =
        Integers(load(sums + c, n)) - origin * __builtin_convertvector(load(right.offset + column + c, n), Integers);
    store(sums + c, __builtin_convertvector(exact, Packet) * (size * load(right.size + column + c, n)), n);
  });
}

}  // namespace spool::cpu::SPOOL_ISA::int8

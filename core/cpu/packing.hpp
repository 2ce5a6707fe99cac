// How the operands of a product are laid out for a tile, and the copies that put them so. The unit is a cell of 32
// bits: one float32 or, for the tiles that multiply bfloat16, the pair from two neighbouring steps of the sum.
#pragma once

#include <spool/core/cpu/amx_kernel.hpp>
#include <spool/core/cpu/tile.hpp>

namespace spool::cpu::SPOOL_ISA {

// A build leaves out the tiles that it never runs.
constexpr bool is_baseline = lanes <= 4;
#ifdef __AVX512BF16__
constexpr bool always_vnni = true;
#else
constexpr bool always_vnni = false;
#endif

/// All that the loop nests need to know of a tile.
struct Form {
  Tile tile = Tile::floats;

  static Form of(Precision precision) { return {precision == Precision::bf16 ? bf16_tile() : Tile::floats}; }

  bool pairs() const { return amx() || (!is_baseline && tile == Tile::dot); }
  bool bytes() const { return tile == Tile::bytes; }  // its operands come as cells, from quantization.hpp
  /// Whether a sum stays in a buffer, and each slice of the depth goes on from there.
  bool resumes() const { return tile != Tile::floats; }
  bool amx() const { return !is_baseline && tile == Tile::amx; }
  int64_t per_cell() const { return pairs() ? 2 : 1; }
  /// The steps of a sum that the tile takes at once, and the cells that a sum fills.
  int64_t depth_unit() const { return amx() ? 2 * Amx::side : per_cell(); }
  int64_t cells(int64_t depth) const { return round_up(depth, depth_unit()) / per_cell(); }
  int64_t row_unit() const { return amx() ? 2 * Amx::side : bytes() ? 12 : 6; }
  /// Of a panel of the right operand.
  int64_t width(int64_t columns) const {
    return amx() ? min(2 * Amx::side, round_up(columns, Amx::side)) : panel_width(columns);
  }

  /// How many steps a fetcher takes during a product.
  int64_t fetches(int64_t rows, int64_t columns, int64_t depth, int64_t slices) const {
    return divide_up(rows, row_unit()) * divide_up(columns, width(columns)) *
           (amx() ? cells(depth) / Amx::side : slices);
  }

  void multiply(const Product& product) const {
    if (amx()) return multiply_squares(product);
    if (bytes() && (always_vnni || (!is_baseline && has_vnni()))) return SPOOL_ISA::multiply<Tile::vnni>(product);
    if (bytes()) return SPOOL_ISA::multiply<Tile::bytes>(product);
    pairs() ? SPOOL_ISA::multiply<Tile::dot>(product) : SPOOL_ISA::multiply<Tile::floats>(product);
  }
};

/// A packet of cells from `count` numbers that follow each other. The rest is 0.
template <bool Pairs, class T>
SPOOL_INLINE inline Packet cells_along(const T* from, int64_t count) {
  if constexpr (!Pairs) return load(from, count);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 2)
    return reinterpret_cast<Packet>(count >= 32 ? _mm512_loadu_si512(from)
                                                : _mm512_maskz_loadu_epi16((1U << count) - 1, from));
  const HalfBits first = load_halves(from, count), second = load_halves(from + lanes, max(count - lanes, 0));
  return reinterpret_cast<Packet>(_mm512_inserti64x4(_mm512_castsi256_si512(reinterpret_cast<__m256i>(first)),
                                                     reinterpret_cast<__m256i>(second), 1));
#else
  const HalfBits halves[] = {load_halves(from, count), load_halves(from + lanes, max(count - lanes, 0))};
  Packet cells;
  std::memcpy(&cells, halves, sizeof cells);
  return cells;
#endif
}

/// A packet of cells from `count` columns of a row, and for pairs of the row below it, which may be null.
template <bool Pairs, class T>
SPOOL_INLINE inline Packet cells_across(const T* row, const T* below, int64_t count) {
  if constexpr (!Pairs) return load(row, count);
  if constexpr (sizeof(T) == sizeof(float))
    return paired(load(row, count), below != nullptr ? load(below, count) : zero);
  const Bits first = zero_extend(load_halves(row, count));
  return packet_of(below != nullptr ? first | zero_extend(load_halves(below, count)) << 16 : first);
}

/// A matrix in memory: row by row, or if `transposed` column by column, `step` numbers apart.
struct Matrix {
  In data;
  int64_t step;
  bool transposed = false;

  /// The part from (row, column) on.
  Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * step + row : row * step + column), step, transposed};
  }
  /// The first `rows` and `columns`, to be fetched. They need not exist.
  Ahead ahead(int64_t rows, int64_t columns) const {
    const int64_t bytes = number_bytes(data);
    return {static_cast<const char*>(data.address), step * bytes, divide_up((transposed ? rows : columns) * bytes, 64),
            transposed ? columns : rows};
  }
};

/// Where a matrix goes: cell (k, c) to first[c / width * step + k * width + c % width].
struct Panels {
  float* first;
  int64_t width, step;

  Panels below(int64_t cells) const { return {first + cells * width, width, step}; }
};

/// Copying rows of a large matrix is bound by latency, unless those this far ahead are on their way.
constexpr int64_t rows_ahead = 8;

template <bool Pairs, class T>
void pack_rows(const T* from, int64_t step, int64_t rows, int64_t columns, const Panels to) {
  constexpr int64_t per_cell = Pairs ? 2 : 1, line = 64 / sizeof(T);
  const int64_t ahead = rows_ahead * step;
  for (int64_t r = 0; r < rows; r += per_cell) {
    const T *row = from + r * step, *below = r + 1 < rows ? row + step : nullptr;
    float* panel = to.below(r / per_cell).first;
    for (int64_t c = 0; c < columns; panel += to.step) {
      int64_t i = 0;
      // Whole cache lines need none of the checks.
      for (const int64_t whole = Pairs && below == nullptr ? 0 : min(to.width, columns - c); i + line <= whole;
           c += line) {
        __builtin_prefetch(row + ahead + c);
        if (Pairs) __builtin_prefetch(row + ahead + step + c);
        SPOOL_UNROLL for (int64_t j = 0; j < line; j += lanes, i += lanes)
            store(panel + i, cells_across<Pairs>(row + c + j, row + step + c + j, lanes));
      }
      for (; i < to.width; i += lanes, c += lanes) {
        __builtin_prefetch(row + ahead + c);
        store(panel + i,
              c < columns ? cells_across<Pairs>(row + c, below != nullptr ? below + c : nullptr, columns - c) : zero);
      }
    }
  }
}

template <bool Pairs, class T>
void pack_columns(const T* from, int64_t step, int64_t rows, int64_t columns, const Panels to) {
  constexpr int64_t per_cell = Pairs ? 2 : 1;
  for (int64_t c = 0; c < round_up(columns, to.width); c += lanes) {
    float* panel = to.first + c / to.width * to.step + c % to.width;
    for_packets(divide_up(rows, per_cell), [&](int64_t k, int64_t count) SPOOL_INLINE {
      Eigen::internal::PacketBlock<Packet, lanes> block;
      const int64_t numbers = min(per_cell * lanes, rows - per_cell * k);
      const T* source = from + c * step + per_cell * k;
      if (c + lanes <= columns && numbers == per_cell * lanes) {
        SPOOL_UNROLL for (int64_t i = 0; i < lanes; ++i, source += step) {
          block.packet[i] = cells_along<Pairs>(source, per_cell * lanes);
          for (int64_t line = 0; line < per_cell * lanes; line += 64 / sizeof(T))  // of the next columns
            __builtin_prefetch(source + lanes * step + line, 0, 2);
        }
      } else {
        for (int64_t i = 0; i < lanes; ++i, source += step)
          block.packet[i] = c + i < columns ? cells_along<Pairs>(source, numbers) : zero;
      }
      Eigen::internal::ptranspose(block);
      SPOOL_UNROLL for (int64_t i = 0; i < count; ++i) store(panel + (k + i) * to.width, block.packet[i]);
    });
  }
}

/// Copies `rows` x `columns` of a matrix to panels. Zeros fill the last panel, and the last row of cells.
inline void pack(Form form, const Matrix& from, int64_t rows, int64_t columns, const Panels& to) {
  with_type(from.data, [&]<class T>(const T* numbers) {
    const auto copy = from.transposed ? (form.pairs() ? pack_columns<true, T> : pack_columns<false, T>)
                                      : (form.pairs() ? pack_rows<true, T> : pack_rows<false, T>);
    copy(numbers, from.step, rows, columns, to);
  });
}

/// Gives panels of `depth` steps the rows of zeros that the tile reads beyond them.
inline void pad_depth(Form form, int64_t depth, int64_t columns, const Panels& panels) {
  const int64_t filled = divide_up(depth, form.per_cell());
  for (int64_t panel = 0; panel * panels.width < columns && filled < form.cells(depth); ++panel)
    clear_numbers({panels.below(filled).first + panel * panels.step}, (form.cells(depth) - filled) * panels.width);
}

}  // namespace spool::cpu::SPOOL_ISA

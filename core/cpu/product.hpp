// The two loop nests around the micro-kernel, and the matrix product as their simplest use.
#pragma once

#include <spool/core/cpu/epilogue.hpp>
#include <spool/core/cpu/micro_kernel.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

/// Copying rows of a large matrix is bound by latency, unless those this far ahead are on their way.
constexpr int64_t rows_ahead = 8;

/// Up to this many rows are one block, since packing panels for a few blocks costs more than it saves.
constexpr int64_t lone_rows = 204;

struct ProductSizes {
  int64_t rows, columns, taps, depth;
  int64_t slice = 128;  // of the depth
};

/// Many rows times a small matrix: out(r) = the sum over taps t of left(t, r) x right(t), where left(t, r) is a row of
/// `depth` floats and right(t) a (depth, columns) Matrix. locate(first, count, left, out) fills the row pointers of a
/// block, as `Product` lays them out.
///
/// A task is up to 96 rows by 256 columns. It goes through the depth in slices, so that one panel stays in L1, and the
/// left operand and the output in L2. The panels are packed once, in the order in which a task reads them; if only
/// one task reads them, it packs each just before use, and fetches the next meanwhile.
template <class Locate, class Right>
void row_product(const ProductSizes& size, const Locate& locate, const Right& right, const Epilogue& epilogue) {
  const int64_t taps = size.taps, depth = size.depth, columns = size.columns, width = panel_width(columns);
  // Batch statistics are summed by blocks, so the sizes alone decide those. Lower ones leave work for 64 threads.
  const int64_t usual_rows = min(96, max(48, size.rows * divide_up(columns, 64) / 64));
  const int64_t block_rows = even_part(size.rows, size.rows <= lone_rows ? lone_rows : usual_rows, 6),
                blocks = divide_up(size.rows, block_rows);
  const int64_t strip_columns = shared_part(columns, blocks > 4 ? 256 * 128 / min(size.slice, 256) : 64, width, blocks),
                strips = divide_up(columns, strip_columns);
  // Slices begin at fixed places, so that zeros at the end of the depth, as from masked padding, change no bit.
  const int64_t slice_depth = min(size.slice, max(depth, 1)), slice_taps = max(1, size.slice / max(depth, 1));

  // An empty product has one slice.
  const int64_t cuts = divide_up(max(depth, 1), slice_depth), slices = divide_up(max(taps, 1), slice_taps) * cuts;
  const auto with_slice = [&](int64_t slice, const auto& visit) {
    const int64_t tap = slice / cuts * slice_taps, k = slice % cuts * slice_depth;
    visit(tap, min(slice_taps, taps - tap), k, min(slice_depth, depth - k));
  };
  const auto pack = [&](int64_t tap, int64_t tap_count, int64_t k, int64_t steps, int64_t column, int64_t end,
                        float* to) {
    for (; column < end; column += width) {
      for (int64_t t = tap; t < tap + tap_count; ++t, to += steps * width) {
        pack_panel(right(t), k, steps, column, min(width, end - column), width, to);
      }
    }
  };
  const auto strip_end = [&](int64_t strip) { return min(columns, (strip + 1) * strip_columns); };

  const int threads = usable_threads();
  const bool shared = blocks > 1;
  const int64_t strip_floats = strip_columns * (shared ? taps * depth : min(slice_taps, taps) * slice_depth);
  const Scratch<> packed(strip_floats * (shared ? strips : threads));
  parallel_for(shared ? strips * slices : 0, [&](int64_t task) {
    const int64_t strip = task / slices;
    with_slice(task % slices, [&](int64_t tap, int64_t tap_count, int64_t k, int64_t steps) {
      pack(tap, tap_count, k, steps, strip * strip_columns, strip_end(strip),
           packed + strip * strip_floats + (tap * depth + k) * strip_columns);
    });
  });

  const Finisher finisher(epilogue, blocks, columns);
  const int64_t table_size = round_up(taps * block_rows, cache_line);
  const Scratch<const float*> tables(threads * table_size);
  parallel_for(blocks * strips, threads, [&](int64_t task, int thread) {
    const int64_t block = task / strips, strip = task % strips, column = strip * strip_columns;
    const int64_t rows = min(block_rows, size.rows - block * block_rows), count = strip_end(strip) - column;
    const float** left = tables + thread * table_size;
    float* out[lone_rows];
    locate(block * block_rows, rows, left, out);
    const auto multiply_slice = [&](int64_t tap, int64_t tap_count, int64_t k, int64_t steps) {
      float* panels =
          packed + (shared ? strip * strip_floats + (tap * depth + k) * strip_columns : thread * strip_floats);
      if (!shared) pack(tap, tap_count, k, steps, column, column + count, panels);
      Product product{.rows = rows,
                      .columns = count,
                      .taps = tap_count,
                      .depth = steps,
                      .left = left + tap * rows,
                      .left_offset = k,
                      .right = panels,
                      .right_step = width,
                      .panel_step = tap_count * steps * width,
                      .width = width,
                      .out = out,
                      .out_offset = column,
                      .add = epilogue.add || tap > 0 || k > 0};
      if (!shared && taps > 0) product.fetch(right(tap).ahead(k + tap_count * steps, column, count));
      multiply(product);
    };
    for (int64_t slice = 0; slice < slices; ++slice) with_slice(slice, multiply_slice);
    finisher.finish(block, out, rows, column, count);
  });
  finisher.merge();
}

/// Sums the results of `chunks` independent computations of `size` floats each, in order: compute(result) must write
/// chunk i to result + i * size.
template <class Compute>
void sum_of_chunks(int64_t chunks, int64_t size, float* out, const Compute& compute) {
  if (chunks == 1) return compute(out);
  const Scratch<> partial(chunks * size);
  compute(partial);
  reduce_with<Sum>({1, chunks, size}, partial, out);
}

/// The transposed product, as in a weight gradient: out (rows, columns) = the sum over `depth` samples s of
/// left(s)^T x right[s]. gather(first, count, row, rows, to, step) copies the numbers row .. row + rows of the left
/// vectors of some samples to `to`, `step` floats apart, and returns where those of the next samples are.
///
/// A task owns up to 256 x 256 of the output, which stays in L2, and a chunk of the samples. It copies 96 samples at a
/// time into buffers whose strides suit the cache, so that a panel stays in L1, and fetches the next while it
/// multiplies.
template <class Gather>
void column_product(int64_t rows, int64_t columns, int64_t depth, const Gather& gather, const float* right,
                    float* out) {
  const int64_t width = panel_width(columns);
  // A large output makes enough tasks by itself, and partial sums of it would cost a pass over memory each.
  const int64_t parts = divide_up(rows, 288) * divide_up(columns, 256);
  const int64_t chunk = even_part(depth, max(parts >= 8 ? 8192 : 1024, divide_up(depth * parts, 64))),
                chunks = max(1, divide_up(depth, chunk));
  const int64_t strip_columns = shared_part(columns, 256, width, chunks * divide_up(rows, 96)),
                strips = divide_up(columns, strip_columns);
  const int64_t block_rows = shared_part(rows, 288, 6, chunks * strips), blocks = divide_up(rows, block_rows);
  const int64_t slab = even_part(chunk, 96), left_step = odd_stride(block_rows);
  const int threads = usable_threads();
  const Scratch<> buffers(threads * slab * (left_step + strip_columns));

  sum_of_chunks(chunks, rows * columns, out, [&](float* result) {
    parallel_for(chunks * blocks * strips, threads, [&](int64_t task, int thread) {
      const int64_t part = task / (blocks * strips), row = task / strips % blocks * block_rows;
      const int64_t column = task % strips * strip_columns, end = min(depth, (part + 1) * chunk);
      const int64_t row_count = min(block_rows, rows - row), count = min(strip_columns, columns - column);
      float* samples = buffers + thread * slab * (left_step + strip_columns);
      float* panels = samples + slab * left_step;
      const float* left[288];
      float* to[288];
      for (int64_t r = 0; r < row_count; ++r) {
        left[r] = samples + r;
        to[r] = result + (part * rows + row + r) * columns;
      }
      for (int64_t first = part * chunk; first < max(end, 1); first += slab) {
        const int64_t steps = min(slab, end - first);
        const Ahead next_left = gather(first, steps, row, row_count, samples, left_step);
        for (int64_t s = 0; s < steps; ++s) {
          const float* from = right + (first + s) * columns + column;
          prefetch_floats(from + rows_ahead * columns, count);
          for (int64_t c = 0; c < count; c += width) {
            float* panel_row = panels + c * steps + s * width;
            for_packets(min(width, count - c),
                        [=](int64_t i, int64_t n) { store(panel_row + i, load(from + c + i, n)); });
          }
        }
        Product product{.rows = row_count,
                        .columns = count,
                        .depth = steps,
                        .left = left,
                        .left_step = left_step,
                        .right = panels,
                        .right_step = width,
                        .panel_step = steps * width,
                        .width = width,
                        .out = to,
                        .out_offset = column,
                        .add = first > part * chunk};
        product.fetch(Matrix{right, columns, false}.ahead(first + steps, column, count), next_left);
        multiply(product);
      }
    });
  });
}

inline void matmul_one(const Matmul& m, const float* a, const float* b, const Epilogue& epilogue, float* out) {
  if (m.transpose_a && !m.transpose_b) {
    const auto gather = [&](int64_t first, int64_t count, int64_t row, int64_t rows, float* to, int64_t step) {
      for (int64_t s = 0; s < count; ++s) copy_floats(a + (first + s) * m.rows + row, to + s * step, rows);
      return Matrix{a, m.rows, false}.ahead(first + count, row, rows);
    };
    return column_product(m.rows, m.columns, m.depth, gather, b, out);
  }
  const int64_t a_step = m.transpose_a ? round_up(m.depth, lanes) : m.depth;
  const Scratch<> turned(m.transpose_a ? m.rows * a_step : 0);
  if (m.transpose_a) {
    pack_panel({a, m.rows, true}, 0, m.rows, 0, m.depth, a_step, turned);
    a = turned;
  }
  const auto locate = [&](int64_t first, int64_t count, const float** left, float** to) {
    for (int64_t r = 0; r < count; ++r) {
      left[r] = a + (first + r) * a_step;
      to[r] = out + (first + r) * m.columns;
    }
  };
  const auto right = [&](int64_t) { return Matrix{b, m.transpose_b ? m.depth : m.columns, m.transpose_b}; };
  // Deep slices do not fit in L1, but pass over the output less often, which suits these shapes.
  row_product({m.rows, m.columns, 1, m.depth, 512}, locate, right, epilogue);
}

inline void matmul(const Matmul& m, const float* a, const float* b, const Epilogue& epilogue, float* out) {
  parallel_for(m.batch, [&](int64_t i) {
    matmul_one(m, a + i * m.rows * m.depth, b + i * m.depth * m.columns, epilogue, out + i * m.rows * m.columns);
  });
}

}  // namespace spool::cpu::SPOOL_ISA

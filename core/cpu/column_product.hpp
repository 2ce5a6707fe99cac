// The loop nest of weight gradients: out = left^T x right, a sum over the rows of both. It serves every tile.
//
// A task owns a rectangle of the output, which stays in L2, and a chunk of the rows. It copies a slab of those at a
// time into buffers whose strides suit the cache, and fetches the next slab while it multiplies.
#pragma once

#include <spool/core/cpu/patches.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

/// Sums the results of `chunks` independent computations of `size` floats each, in order: compute(result) must write
/// chunk i to result + i * size.
template <class Compute>
void sum_of_chunks(int64_t chunks, int64_t size, float* out, const Compute& compute) {
  if (chunks == 1) return compute(out);
  const Scratch<> partial(chunks * size);
  compute(partial);
  reduce_with<Sum>({1, chunks, size}, {partial}, out);
}

/// Writes the transpose of `rows` x `columns` floats.
inline void transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to, int64_t to_step) {
  for_packets(columns, [&](int64_t c, int64_t width) SPOOL_INLINE {
    for_packets(rows, [&](int64_t r, int64_t height) SPOOL_INLINE {
      Eigen::internal::PacketBlock<Packet, lanes> block;
      SPOOL_UNROLL for (int64_t i = 0; i < lanes; ++i) block.packet[i] =
          i < height ? load(from + (r + i) * from_step + c, width) : zero;
      Eigen::internal::ptranspose(block);
      SPOOL_UNROLL for (int64_t i = 0; i < width; ++i) store(to + (c + i) * to_step + r, block.packet[i], height);
    });
  });
}

inline void column_product(Form form, const Patches& a, const Patches& b, float* out) {
  // AMX needs its left operand transposed, which is slow, so the narrower of the two goes there.
  const bool turned = form.amx() && a.columns() > b.columns();
  const Patches &left = turned ? b : a, &right = turned ? a : b;
  const int64_t rows = left.columns(), columns = right.columns(), depth = left.rows(), width = form.width(columns);
  constexpr int64_t most_rows = 288;
  const int64_t most_columns = form.amx() ? 576 : 256;

  // A large output makes enough tasks by itself, and partial sums of it would cost a pass over memory each.
  const int64_t parts = divide_up(rows, most_rows) * divide_up(columns, most_columns);
  const int64_t least = form.amx() ? max(1024, 40 * rows * columns / (rows + columns)) : parts >= 8 ? 8192 : 1024;
  const int64_t chunk = even_part(depth, max(least, divide_up(depth * parts, 64)), form.depth_unit()),
                chunks = max(1, divide_up(depth, chunk));
  const int64_t strip_columns =
                    shared_part(columns, most_columns, width, chunks * divide_up(rows, form.amx() ? most_rows : 96)),
                strips = divide_up(columns, strip_columns);
  const int64_t block_rows = shared_part(rows, most_rows, form.row_unit(), chunks * strips),
                blocks = divide_up(rows, block_rows);
  const int64_t slab =
      even_part(chunk, form.amx() ? (rows + columns <= 192 ? 96 : 384) : 96 * form.per_cell(), form.depth_unit());

  // Each thread has a slab of the left as it comes and as AMX takes it, its panels, room for patches, and its sums.
  const int64_t cells = form.cells(slab), left_step = odd_stride(block_rows + lanes), turned_step = odd_stride(cells);
  const int64_t sums_step = odd_stride(strip_columns);
  const int64_t sizes[] = {(form.amx() ? Amx::side : cells) * left_step, form.amx() ? block_rows * turned_step : 0,
                           round_up(cells * strip_columns, cache_line),
                           Patches::spare_rows * odd_stride(max(block_rows, strip_columns) + lanes),
                           form.pairs() ? block_rows * sums_step : 0};
  const int64_t space = sizes[0] + sizes[1] + sizes[2] + sizes[3] + sizes[4];
  const int threads = static_cast<int>(min(usable_threads(), chunks * blocks * strips));
  const Scratch<> spaces(threads * space);

  sum_of_chunks(chunks, rows * columns, out, [&](float* results) {
    parallel_for(chunks * blocks * strips, threads, [&](int64_t task, int thread) {
      const int64_t part = task / (blocks * strips), row = task / strips % blocks * block_rows;
      const int64_t column = task % strips * strip_columns, end = min(depth, (part + 1) * chunk);
      const int64_t height = min(block_rows, rows - row), count = min(strip_columns, columns - column);
      float *samples = spaces + thread * space, *turned_samples = samples + sizes[0],
            *packed = turned_samples + sizes[1];
      float *spare = packed + sizes[2], *sums = spare + sizes[3], *result = results + part * rows * columns;
      const float* from[most_rows];
      float* to[most_rows];
      for (int64_t r = 0; r < (form.pairs() ? block_rows : height); ++r) {
        from[r] = form.amx() ? turned_samples + r * turned_step : samples + r;
        to[r] = form.pairs() ? sums + r * sums_step : result + (row + r) * columns + column;
      }
      for (int64_t first = part * chunk; first < max(end, 1); first += slab) {
        const int64_t steps = min(slab, end - first), group = form.amx() ? form.depth_unit() : slab;
        for (int64_t done = 0; done < steps; done += group) {
          const Panels one{samples, left_step, 0};
          left.pack(form, first + done, min(group, steps - done), row, height, spare, one);
          if (!form.amx()) continue;
          pad_depth(form, min(group, steps - done), height, one);
          transpose(samples, left_step, Amx::side, height, turned_samples + done / 2, turned_step);
        }
        const Panels panels{packed, width, form.cells(steps) * width};
        right.pack(form, first, steps, column, count, spare, panels);
        pad_depth(form, steps, count, panels);
        Product product{.rows = height,
                        .columns = count,
                        .depth = form.cells(steps),
                        .left = from,
                        .left_step = left_step,
                        .right = packed,
                        .right_step = width,
                        .panel_step = panels.step,
                        .width = width,
                        .out = to,
                        .add = !form.pairs() && first > part * chunk,
                        .resume = form.pairs() && first > part * chunk};
        const Ahead next[] = {right.ahead(first + steps, slab, column, count),
                              left.ahead(first + steps, slab, row, height)};
        product.fetch(next[0], next[1].rows > 1 ? next[1] : Ahead{});
        Fetcher fetcher;
        fetcher.add(next[1]), fetcher.add(next[0]);
        fetcher.spread_over(round_up(height, 32) * round_up(count, 32) * product.depth);
        form.multiply(product, fetcher);
      }
      if (turned) return transpose(sums, sums_step, height, count, result + column * rows + row, rows);
      for (int64_t r = 0; r < height && form.pairs(); ++r)
        copy_numbers({to[r]}, {result + (row + r) * columns + column}, count);
    });
  });
}

}  // namespace spool::cpu::SPOOL_ISA

// Winograd's F(4x4, 3x3) for 3x3 convolutions of stride 1, in all three passes: 36 multiplications per tile of 4x4
// outputs, instead of 144.
//
//   Y = At [ (G g Gt) . (Bt d B) ] A         dg = Gt [ sum over tiles of (Bt d B) . (A dY At) ] G
//
// Across channels, each of the 36 elementwise products becomes a matrix product. A task transforms a block of tiles,
// multiplies, and transforms back, so that the intermediates stay in cache.
//
// The transforms are always in float32. With AVX-512 BF16, their results are rounded to pairs for the products.
// That costs about 1% of error, four times as much as in a direct product of pairs.
#pragma once

#include <spool/core/cpu/column_product.hpp>
#include <spool/core/cpu/winograd_transforms.hpp>

namespace spool::cpu::SPOOL_ISA::winograd {

/// The choice must not depend on the batch size, or a sample's result would.
inline bool suits(const Window& w) {
  return w.kernel_height == 3 && w.kernel_width == 3 && w.stride_height == 1 && w.stride_width == 1 &&
         w.dilation_height * w.dilation_width * w.groups == 1 && max(w.padding_height, w.padding_width) <= 2 &&
         min(w.channels, w.filters) >= 8 && min(w.out_height, w.out_width) >= 3;
}

/// The most tiles in one block.
constexpr int64_t most = 48;

/// How many of `count` blocks or chunks one task takes. Usually one, which then stays in its thread's cache. If they do
/// not go round, one task takes them all, and the threads share the loops inside it. The bits are the same.
inline int64_t group_size(int64_t count) {
  return count < 2 * usable_threads() && count % usable_threads() != 0 ? count : 1;
}

inline void convolve(Form form, const Window& w, In x, const Weights& taps, const Epilogue& epilogue, Out y) {
  const Tiles tiles(w);
  // Weights of up to 64 x 64 stay in L2, if need be beside a smaller block. Larger ones stream through it, so a block
  // must use each often.
  const bool tight = max(w.channels, w.filters) > 32 && w.channels * w.filters <= 64 * 64;
  const int64_t block = even_part(tiles.count, tight ? 24 : most, 6), blocks = divide_up(tiles.count, block),
                group = group_size(blocks);
  const int64_t width = panel_width(w.filters), panels = divide_up(w.filters, width),
                pieces = divide_up(w.channels, cache_line), columns = round_up(w.filters, lanes);
  const int64_t depth = form.cells(w.channels);
  const auto transform_piece = form.pairs() ? transform_weights<Cells::rows> : transform_weights<Cells::floats>;
  const auto rows_from = [&](int64_t row) { return min(cache_line, w.channels - row); };

  // The transformed weights are four times as large. For one block, unless they are kept, they are made piece by piece
  // and stay in cache.
  const bool kept = taps.kept != nullptr, shared = kept || blocks > 1 || usable_threads() > panels;
  const int64_t step = odd_stride(shared ? depth * panels * width : form.cells(cache_line) * width);
  const int makers = shared ? 1 : usable_threads();
  const auto transform_all = [&](float* to) {
    parallel_rows(panels * pieces, 36 * cache_line * width, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        const int64_t column = task / pieces * width, row = task % pieces * cache_line;
        transform_piece(taps, row, rows_from(row), column, step, to + column * depth + form.cells(row) * width);
      }
    });
  };
  const Scratch<> own_weights(kept ? 0 : 36 * step * makers);
  float* weights =
      kept ? taps.kept->find({form.tile, false, 36 * w.channels, w.channels, w.filters}, 36 * step, transform_all)
           : own_weights;
  if (shared && !kept) transform_all(weights);

  const Planes in(block, depth), out(block, w.filters);
  const int threads = static_cast<int>(min(usable_threads(), blocks / group));
  const int64_t space = in.size() + out.size() + out.row_step;  // of a block, with a row for pixels beyond the image
  const Scratch<> spaces(threads * group * space), zeros(w.channels);
  clear_numbers({zeros}, w.channels);
  float* v[most];
  float* m[most];
  for (int64_t t = 0; t < block; ++t) v[t] = spaces + t * in.row_step, m[t] = spaces + in.size() + t * out.row_step;
  const Finisher finisher(epilogue, y, blocks, w.filters);

  parallel_for(blocks / group, threads, [&](int64_t task, int thread) {
    const auto first_tile = [&](int64_t member) { return (task * group + member) * block; };
    const auto tiles_of = [&](int64_t member) { return min(block, tiles.count - first_tile(member)); };
    const auto place = [&](int64_t member) { return (thread * group + member) * space; };

    parallel_grid(group, block, [&](int64_t member, int64_t t) {
      if (t < tiles_of(member))
        tiles.spread<Bt, Cells::columns>(form, first_tile(member) + t, x, zeros, v[t] + place(member), in);
    });

    const int64_t strip = shared_part(columns, columns, width, 36 * group);
    parallel_grid(shared ? 36 : 0, group * divide_up(columns, strip), [&](int64_t plane, int64_t part) {
      const int64_t member = part % group, column = part / group * strip;
      form.multiply({.rows = tiles_of(member),
                     .columns = min(strip, columns - column),
                     .depth = depth,
                     .left = v,
                     .left_offset = place(member) + plane * in.step,
                     .right = weights + plane * step + column * depth,
                     .right_step = width,
                     .panel_step = depth * width,
                     .width = width,
                     .out = m,
                     .out_offset = place(member) + plane * out.step + column});
    });
    parallel_for(shared ? 0 : panels, makers, [&](int64_t panel, int maker) {
      float* piece = weights + maker * 36 * step;
      const int64_t column = panel * width;
      for (int64_t row = 0; row < w.channels; row += cache_line) {
        transform_piece(taps, row, rows_from(row), column, step, piece);
        for (int64_t plane = 0; plane < 36; ++plane) {
          Product product{.rows = tiles.count,
                          .columns = min(width, columns - column),
                          .depth = form.cells(rows_from(row)),
                          .left = v,
                          .left_offset = plane * in.step + form.cells(row),
                          .right = piece + plane * step,
                          .right_step = width,
                          .panel_step = step,
                          .width = width,
                          .out = m,
                          .out_offset = plane * out.step + column,
                          .resume = row > 0};
          const Matrix next = taps.tap(plane / 4);
          product.fetch(
              next.transposed
                  ? Ahead{}
                  : next.from(row + cache_line, column + plane % 4 * cache_line % width).ahead(cache_line, 1));
          form.multiply(product);
        }
      }
    });

    const int64_t stripe = shared_part(w.filters, w.filters, cache_line, group);
    parallel_grid(group, divide_up(w.filters, stripe), [&](int64_t member, int64_t part) {
      const int64_t first = part * stripe, last = min(first + stripe, w.filters);
      int64_t pixels[16 * most];
      int64_t* end = pixels;
      with_type(y, [&]<class T>(T* numbers) {
        auto* discard = reinterpret_cast<T*>(m[0] + place(member) + out.size());
        std::memset(discard + first, 0, (last - first) * sizeof(T));
        for (int64_t t = 0; t < tiles_of(member); ++t) {
          end = tiles.collect(first_tile(member) + t, m[t] + place(member), out.step, first, last, epilogue.add,
                              numbers, discard, end);
        }
      });
      finisher.finish({task * group + member, pixels, end - pixels, first, last - first});
    });
  });
  finisher.merge();
}

/// With few channels, each thread sums a chunk of the tiles in its own L2. With many, the 36 sums are too large to
/// have several of, so there is one chunk, and the threads share the loops inside it.
inline void weight_gradient(Form form, const Window& w, In x, In dy, float* dweights) {
  const Tiles tiles(w);
  const int64_t channels = w.channels, filters = w.filters, width = panel_width(filters),
                columns = round_up(filters, lanes);
  const bool narrow = channels * filters <= 64 * 64;
  // Tiles are transformed in pairs, so a chunk must not end inside one.
  const int64_t chunk =
      narrow ? even_part(tiles.count, max(64, divide_up(tiles.count, 64)), form.per_cell()) : tiles.count;
  const int64_t chunks = divide_up(tiles.count, chunk), group = group_size(chunks),
                slab = even_part(chunk, (narrow ? 32 : 128) * form.per_cell(), form.per_cell());
  const int64_t rows = form.cells(slab);
  const Planes in(rows, channels, narrow ? 0 : cache_line), out(rows, filters, narrow ? 0 : tile_packets * lanes),
      sums(channels, filters);
  const int threads = static_cast<int>(min(usable_threads(), chunks / group));
  const int64_t space = in.size() + out.size() + sums.size();  // of a chunk
  const Scratch<> spaces(threads * group * space), zeros(max(channels, filters));
  clear_numbers({zeros}, max(channels, filters));
  float *v = spaces, *m = v + in.size();
  const Scratch<const float*> left(channels);
  const Scratch<float*> u(channels);
  for (int64_t c = 0; c < channels; ++c) left[c] = v + in.offset(c), u[c] = m + out.size() + c * sums.row_step;

  sum_of_chunks(chunks, 9 * channels * filters, dweights, [&](float* result) {
    parallel_for(chunks / group, threads, [&](int64_t task, int thread) {
      const auto place = [&](int64_t member) { return (thread * group + member) * space; };
      for (int64_t done = 0; done < chunk; done += slab) {
        const auto first_tile = [&](int64_t member) { return (task * group + member) * chunk + done; };
        const auto tiles_of = [&](int64_t member) {
          return min(min(slab, chunk - done), tiles.count - first_tile(member));
        };
        parallel_grid(group, rows, [&](int64_t member, int64_t row) {
          if (row * form.per_cell() >= tiles_of(member)) return;
          const int64_t tile = first_tile(member) + row * form.per_cell();
          tiles.spread<Bt, Cells::rows>(form, tile, x, zeros, v + place(member) + row * in.row_step, in);
          tiles.spread<A, Cells::rows>(form, tile, dy, zeros, m + place(member) + row * out.row_step, out);
        });
        const int64_t strip = shared_part(columns, columns, width, 36 * group);
        parallel_grid(36, group * divide_up(columns, strip), [&](int64_t plane, int64_t part) {
          const int64_t member = part % group, column = part / group * strip;
          if (tiles_of(member) <= 0) return;
          form.multiply({.rows = channels,
                         .columns = min(strip, columns - column),
                         .depth = form.cells(tiles_of(member)),
                         .left = left,
                         .left_offset = place(member) + plane * in.step,
                         .left_step = in.row_step,
                         .right = m + place(member) + plane * out.step + out.offset(column),
                         .right_step = out.row_step,
                         .panel_step = out.offset(width),
                         .width = width,
                         .out = u,
                         .out_offset = place(member) + plane * sums.step + column,
                         .add = done > 0});
        });
      }
      parallel_grid(group, channels, [&](int64_t member, int64_t c) {
        float* dg = result + ((task * group + member) * 9 * channels + c) * filters;
        for_packets(filters, [&, from = u[c] + place(member)](int64_t f, int64_t n) SPOOL_INLINE {
          transform<Gt>([&](int64_t i) SPOOL_INLINE { return load(from + i * sums.step + f); },
                        [&](int64_t i, Packet value)
                            SPOOL_INLINE { store(dg + i * channels * filters + f, value, n); });
        });
      });
    });
  });
}

}  // namespace spool::cpu::SPOOL_ISA::winograd

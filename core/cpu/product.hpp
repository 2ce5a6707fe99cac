// The loop nest of forward passes and input gradients: many rows times a matrix of weights. It serves every tile.
//
// A task is a block of rows by a strip of columns, and goes through the depth in slices. The panels are packed once; if
// only one task reads them, it packs each slice just before use, and fetches the next meanwhile.
//
//   tile     stays in L1          stays in L2                  sums
//   floats   a panel's slice      the block of the left        in the output, if that is float32
//   dot      the same             the same                     in a buffer
//   amx      32 rows of the left  the strip of all the panels  in a buffer
#pragma once

#include <spool/core/cpu/epilogue.hpp>
#include <spool/core/cpu/patches.hpp>
#include <spool/core/memory/kept_panels.hpp>

namespace spool::cpu::SPOOL_ISA {

/// The right operand: a (tap_depth, columns) matrix for each tap. The taps lie in lines of `across`, and are so many
/// numbers apart.
struct Weights {
  Matrix first;
  int64_t tap_depth, columns;
  int64_t across = 1, across_step = 0, down_step = 0;
  KeptPanels* kept = nullptr;

  Matrix tap(int64_t t) const {
    return {first.data + (t / across * down_step + t % across * across_step), first.step, first.transposed};
  }
  /// From a step of the whole depth on.
  Matrix from(int64_t k, int64_t column) const { return tap(k / tap_depth).from(k % tap_depth, column); }
};

/// Where the rows of the output go. They are the pixels of images of `height` x `width`, which may be spread over
/// larger ones.
struct Scatter {
  Out out;
  int64_t pixel_step, height = 1, width = INT64_MAX, line_step = 0, image_step = 0;

  void locate(int64_t first, int64_t count, int64_t* offsets) const {
    for_runs(height, width, first, count, [&](int64_t i, int64_t image, int64_t y, int64_t x, int64_t n) {
      for (int64_t j = 0; j < n; ++j) offsets[i + j] = image * image_step + y * line_step + (x + j) * pixel_step;
    });
  }
};

class RowProduct {
 public:
  /// For the patches of `window` in numbers of `dtype`. With `reused`, the weights are packed now for several runs.
  RowProduct(Form form, const Window& window, DType dtype, const Weights& weights, bool reused = false)
      : form_(form),
        weights_(weights),
        // A few channels make poor rows for pointers.
        in_place_(!form.pairs() && dtype == DType::float32 && (window.channels >= 16 || window.kernel_width == 1)),
        // A pair must not straddle two taps.
        by_lines_(!in_place_ && (weights.tap_depth > window.channels || window.channels % form.per_cell() == 0)),
        shape_(window, {}, by_lines_, form.per_cell()),
        depth_(shape_.columns()),
        width_(form.width(weights.columns)),
        whole_(reused || weights.kept != nullptr || shape_.rows() > lone_rows),
        space_(whole_ && weights.kept == nullptr ? packed_size() : 0),
        panels_(space_) {
    // Slices of float32 begin at fixed places, so that zeros at the end of the depth, as from masked padding, change
    // no bit. A matrix's deep ones do not fit in L1, but pass over the output less often. Pairs are summed in one go.
    const int64_t usual = weights.across_step == 0 && window.filters == 0 ? 512 : 128;
    stretch_ = in_place_ && shape_.segment() > usual ? shape_.segment() : max(depth_, 1);
    slice_ = form.pairs()                             ? even_part(depth_, form.amx() ? 576 : 512, form.depth_unit())
             : in_place_ && shape_.segment() <= usual ? usual / max(shape_.segment(), 1) * max(shape_.segment(), 1)
                                                      : usual;
    if (weights.kept != nullptr) {
      const auto fill = [](const void* self, float* to) { static_cast<const RowProduct*>(self)->pack_all(to); };
      panels_ = weights.kept->find({form.tile, depth_, shape_.segment(), weights.columns}, packed_size(), fill, this);
    } else if (whole_) {
      pack_all(space_);
    }
  }

  /// `window` is the first one, but for the number of its pixels.
  void run(const Window& window, In x, const Epilogue& epilogue, const Scatter& to) const {
    const Patches left(window, x, by_lines_, form_.per_cell());
    const int64_t rows = left.rows(), columns = weights_.columns;
    const auto [block_rows, strip_columns] = task_size(rows, epilogue.moments != nullptr);
    const int64_t blocks = divide_up(rows, block_rows), strips = divide_up(columns, strip_columns);
    const Finisher finisher(epilogue, to.out, blocks, columns);

    // Each thread has a copy of some rows of the left, the sums, and a slice of the panels, or those that it needs.
    const bool buffered = form_.pairs() || to.out.dtype != DType::float32;
    const int64_t cells = form_.cells(min(slice_, depth_)), left_step = odd_stride(cells + lanes);
    const int64_t copied_rows = form_.amx() ? max(1, 6144 / (32 * left_step)) * 32 : block_rows;
    const int64_t sums_step = odd_stride(strip_columns), left_size = in_place_ ? 0 : copied_rows * left_step;
    const int64_t sums_size = buffered ? block_rows * sums_step : 0;
    const int64_t space = left_size + sums_size + round_up(whole_ ? 0 : cells * strip_columns, cache_line);
    const int64_t table_size = round_up(in_place_ ? left.segments() * block_rows : copied_rows, cache_line);
    const int threads = static_cast<int>(min(usable_threads(), blocks * strips));
    const Scratch<> spaces(threads * space), zeros(in_place_ ? left.segment() : 0);
    const Scratch<const float*> tables(threads * table_size);
    if (in_place_) clear_numbers({zeros}, left.segment());

    parallel_for(blocks * strips, threads, [&](int64_t task, int thread) {
      const bool by_strips = form_.amx() || blocks <= 4;
      const int64_t block = by_strips ? task % blocks : task / strips, first = block * block_rows;
      const int64_t column = (by_strips ? task / blocks : task % strips) * strip_columns;
      const int64_t height = min(block_rows, rows - first), count = min(strip_columns, columns - column);
      float *copy = spaces + thread * space, *sums = copy + left_size, *own_panels = sums + sums_size;
      const float** table = tables + thread * table_size;
      int64_t offsets[most_rows];
      float* out[most_rows];
      to.locate(first, height, offsets);
      for (int64_t r = 0; r < (buffered ? block_rows : height); ++r)
        out[r] = buffered ? sums + r * sums_step : static_cast<float*>(to.out.address) + offsets[r] + column;
      for (int64_t s = 0; in_place_ && s < left.segments(); ++s)
        left.locate(s, first, height, zeros, table + s * height);
      for (int64_t r = 0; !in_place_ && r < copied_rows; ++r) table[r] = copy + r * left_step;

      Fetcher fetcher;
      if (form_.amx()) {
        const auto part = [&](In all) { return Matrix{all + offsets[0] + column, to.pixel_step}.ahead(height, count); };
        if (whole_ && block == 0)
          fetcher.add(Matrix{{panels_ + (column + strip_columns) * form_.cells(depth_)}, 0}.ahead(
              blocks == 1, count * form_.cells(depth_)));
        fetcher.add(part(to.out));
        if (epilogue.residual.address != nullptr) fetcher.add(part(epilogue.residual));
        fetcher.add(left.ahead(first + height, block_rows, 0, depth_));
        fetcher.spread_over(round_up(height, 32) * round_up(count, 32) * form_.cells(depth_));
      }

      for (int64_t k = 0, steps = 0; k < max(depth_, 1); k += max(steps, 1)) {  // an empty product has one slice
        steps = min(min(slice_, stretch_ - k % stretch_), depth_ - k);
        const Panels panels =
            whole_ ? all_panels(panels_, k, column) : Panels{own_panels, width_, form_.cells(steps) * width_};
        if (!whole_) pack_slice(k, steps, column, count, panels);
        const int64_t segment = max(left.segment(), 1), taps = in_place_ ? divide_up(steps, segment) : 1;
        Product product{.columns = count,
                        .taps = taps,
                        .depth = in_place_ ? min(steps, segment) : form_.cells(steps),
                        .left = table + (in_place_ ? k / segment * height : 0),
                        .left_offset = in_place_ ? k % segment : 0,
                        .right = panels.first,
                        .right_step = width_,
                        .panel_step = panels.step,
                        .width = width_,
                        .add = !form_.pairs() && (k > 0 || (epilogue.add && !buffered)),
                        .resume = form_.pairs() && k > 0};
        if (!whole_)
          product.fetch(k + steps < depth_ && !weights_.first.transposed
                            ? weights_.from(k + steps, column).ahead(steps, count)
                            : Ahead{});
        for (int64_t r = 0; r < height; r += copied_rows) {
          product.rows = min(copied_rows, height - r);
          product.out = out + r;
          if (!in_place_)
            left.copy(form_.pairs(), first + r, product.rows, k, product.depth * form_.per_cell(), copy, left_step);
          form_.multiply(product, fetcher);
        }
      }
      finisher.finish({block, offsets, height, column, count, buffered ? sums : nullptr, sums_step});
    });
    finisher.merge();
  }

 private:
  /// Up to this many rows are one block, since packing panels for a few blocks costs more than it saves.
  static constexpr int64_t lone_rows = 204, most_rows = 256;

  struct TaskSize {
    int64_t rows, columns;
  };

  /// Batch statistics are summed by blocks, so if they are `measured` the sizes alone decide the rows.
  TaskSize task_size(int64_t rows, bool measured) const {
    const int64_t columns = weights_.columns, unit = form_.row_unit(), panels = divide_up(columns, 64);
    const int64_t usual = form_.amx() && columns <= 32 ? most_rows : 96;
    const int64_t most = rows <= lone_rows ? lone_rows : min(usual, max(48, rows * panels / 64));
    const int64_t height = measured || !whole_ || panels >= usable_threads() ? even_part(rows, most, unit)
                                                                             : shared_part(rows, most, unit, panels);
    const int64_t blocks = divide_up(rows, height);
    if (!form_.pairs())
      return {height, shared_part(columns, blocks > 4 ? 256 * 128 / min(slice_, 256) : 64, width_, blocks)};
    const int64_t cached = (blocks > 1 ? 1024 : 256) * 256 / max(whole_ ? form_.cells(depth_) : 256, 1);
    return {height, shared_part(columns, max(64, min(cached, 512)), width_, blocks)};
  }

  int64_t packed_size() const { return round_up(weights_.columns, width_) * form_.cells(depth_); }
  Panels all_panels(float* first, int64_t k, int64_t column) const {
    return Panels{first + column * form_.cells(depth_), width_, form_.cells(depth_) * width_}.below(k /
                                                                                                    form_.per_cell());
  }

  /// The panels' rows follow the columns of the patches, so they have the same padding.
  void pack_slice(int64_t k, int64_t steps, int64_t column, int64_t count, const Panels& to) const {
    const int64_t segment = shape_.segment(), padded = shape_.padded_segment();
    for (int64_t done = 0, piece = 0; done < steps; done += round_up(piece, form_.per_cell())) {
      const int64_t offset = (k + done) % padded, row = (k + done) / padded * segment + offset;
      piece = min(steps - done, min(segment - offset, weights_.tap_depth - row % weights_.tap_depth));
      pack(form_, weights_.from(row, column), piece, count, to.below(done / form_.per_cell()));
    }
    pad_depth(form_, steps, count, to);
  }

  /// A task reads a long stretch of memory, whichever way the weights lie.
  void pack_all(float* to) const {
    const bool transposed = weights_.first.transposed;
    const int64_t steps = transposed ? 1024 : 64, strip = transposed ? width_ : 16 * width_, columns = weights_.columns;
    const int64_t slices = divide_up(depth_, steps);
    parallel_for(divide_up(columns, strip) * slices, [&](int64_t task) {
      const int64_t column = task / slices * strip, k = task % slices * steps;
      pack_slice(k, min(steps, depth_ - k), column, min(strip, columns - column), all_panels(to, k, column));
    });
  }

  Form form_;
  Weights weights_;
  bool in_place_, by_lines_;
  Patches shape_;
  int64_t depth_, width_;
  int64_t slice_ = 0, stretch_ = 0;  // no slice crosses the end of a stretch
  bool whole_;                       // all the panels are packed before the first task
  Scratch<> space_;
  float* panels_;
};

}  // namespace spool::cpu::SPOOL_ISA

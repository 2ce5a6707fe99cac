// The loop nest of forward passes and input gradients: many rows times a matrix of weights. It serves every tile.
//
// A task is a block of rows by a strip of columns, and goes through the depth in slices. The panels are packed once; if
// only one task reads them, it packs each slice just before use, and fetches the next meanwhile.
//
//   tile     stays in L1          stays in L2                  sums
//   floats   a panel's slice      the block of the left        in the output, if that is float32
//   dot      nothing for long     the block and the slice      in a buffer, but the last slice can write the output
//   amx      32 rows of the left  the strip of all the panels  in a buffer
//   bytes    a panel's slice      the block of the left        in a buffer, as int32
#pragma once

#include <spool/core/cpu/epilogue.hpp>
#include <spool/core/cpu/patches.hpp>
#include <spool/core/cpu/quantization.hpp>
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
        in_place_(suits_pointers(form, window, dtype)),
        // A pair must not straddle two taps.
        by_lines_(!in_place_ && (weights.tap_depth > window.channels || window.channels % form.per_cell() == 0)),
        shape_(window, {}, by_lines_, form.per_cell()),
        depth_(shape_.columns()),
        width_(form.width(weights.columns)),
        whole_(reused || weights.kept != nullptr || shape_.rows() > lone_rows),
        space_(whole_ && weights.kept == nullptr ? packed_size() : 0),
        panels_(space_) {
    // Slices of float32 begin at fixed places, so that zeros at the end of the depth, as from masked padding, change
    // no bit. A panel's slice fills L1, but a matrix gains from deeper ones, which pass over the output less often.
    // So does every product on AMD's processors with AVX-512 BF16, whose L2 keeps up with the tile. Pairs are summed in
    // one go, so their slices may be even.
    const bool deep = Patches::is_matrix(window) || prefers_dot_tile() || tile_packets * lanes <= 16;
    const int64_t usual = (deep ? 512 : 128) * form.per_cell();
    const int64_t segment = max(shape_.segment(), 1);
    stretch_ = in_place_ && segment > usual ? segment : max(depth_, 1);
    slice_ = in_place_ && segment <= usual ? usual / segment * segment : usual;
    if (form.pairs() && !in_place_) slice_ = even_part(depth_, form.amx() ? 576 : 512, form.depth_unit());
    if (weights.kept != nullptr) {
      panels_ = weights.kept->find({form.tile, weights.first.transposed, depth_, shape_.segment(), weights.columns},
                                   packed_size(), [this](float* to) { pack_all(to); });
    } else if (whole_) {
      pack_all(space_);
    }
  }

  /// `window` is the first one, but for the number of its pixels. For the tile of bytes, x holds cells.
  void run(const Window& window, In x, const Epilogue& epilogue, const Scatter& to,
           const int8::Scales* scales = nullptr) const {
    const Patches left(window, x, by_lines_, form_.per_cell());
    const Plan plan = plan_for(left, epilogue.moments != nullptr, to.out.dtype);
    const Finisher finisher(epilogue, to.out, plan.blocks, weights_.columns);
    // The dot tile writes the output directly, unless the finisher would then round those sums a second time. Other
    // buffered sums are delayed: the finisher writes them.
    const bool direct = form_.tile == Tile::dot && (to.out.dtype == DType::float32 || !finisher.maps_sums());
    const bool delayed = plan.buffered && !direct;
    const int threads = static_cast<int>(min(usable_threads(), plan.blocks * plan.strips));
    const Scratch<> spaces(threads * plan.space), zeros(in_place_ ? left.segment() : 0);
    const Scratch<const float*> tables(threads * plan.table_size);
    if (in_place_) clear_numbers({zeros}, left.segment());

    parallel_for(plan.blocks * plan.strips, threads, [&](int64_t index, int thread) {
      const int64_t block = plan.by_strips ? index % plan.blocks : index / plan.strips, first = block * plan.block_rows;
      const int64_t column = (plan.by_strips ? index / plan.blocks : index % plan.strips) * plan.strip_columns;
      const int64_t rows = min(plan.block_rows, left.rows() - first);
      const int64_t columns = min(plan.strip_columns, weights_.columns - column);
      float *space = spaces + thread * plan.space, *sums = plan.buffered ? space + plan.sums_at : nullptr;

      // The tile reaches the rows of the left and of the output through these two tables.
      const float** table = tables + thread * plan.table_size;
      for (int64_t s = 0; in_place_ && s < left.segments(); ++s)
        left.locate<float>(s, first, rows, zeros, table + s * rows);
      for (int64_t r = 0; !in_place_ && r < plan.copied_rows; ++r) table[r] = space + r * plan.left_step;
      int64_t offsets[most_rows];
      float* out[most_rows];
      to.locate(first, rows, offsets);
      for (int64_t r = 0; r < (plan.buffered ? plan.block_rows : rows); ++r)
        out[r] = plan.buffered ? sums + r * plan.sums_step : static_cast<float*>(to.out.address) + offsets[r] + column;

      const Out result = direct ? to.out + column : Out{};
      const Task task{first, rows, column, columns, table, out, space, epilogue.add && !delayed, result, offsets};
      Fetcher fetcher = fetcher_for(left, plan, task);
      for (const In later : {delayed ? In(to.out) : In(), epilogue.residual}) {
        if (later.address != nullptr)
          fetcher.add(Matrix{later + offsets[0] + column, to.pixel_step}.ahead(rows, columns));
      }
      multiply_slices(left, plan, task, fetcher);
      for (int64_t r = 0; scales != nullptr && r < rows; ++r)
        int8::restore(out[r], *scales, first + r, weight_scales(panels_), column, columns);
      finisher.finish({block, offsets, rows, column, columns, delayed ? sums : nullptr, plan.sums_step});
    });
    finisher.merge();
  }

 private:
  /// Up to this many rows are one block, since packing panels for a few blocks costs more than it saves.
  static constexpr int64_t lone_rows = 204, most_rows = 256;

  /// How a run is cut into tasks, and each thread's space. As far as they are needed, that holds a copy of some rows of
  /// the left, then the sums, then a slice of the panels.
  struct Plan {
    int64_t block_rows, strip_columns, blocks = 0, strips = 0;
    bool by_strips = false;  // neighbouring tasks share their columns, not their rows
    bool buffered = false;   // the sums are not made in the output
    int64_t copied_rows = 0, left_step = 0, sums_step = 0;
    int64_t sums_at = 0, panels_at = 0, space = 0, table_size = 0;
  };

  struct Task {
    int64_t first, rows, column, columns;
    const float* const* table;
    float* const* out;
    float* space;
    bool add;
    Out result;  // where the last slice writes, if not to `out`
    const int64_t* offsets;
  };

  /// Whether the tile can read the input where it is. A few channels make poor rows for that.
  static bool suits_pointers(Form form, const Window& w, DType dtype) {
    return !form.amx() && dtype == (form.pairs() ? DType::bfloat16 : DType::float32) &&
           w.channels % form.per_cell() == 0 && (w.channels >= 16 || w.kernel_width == 1);
  }

  Plan plan_for(const Patches& left, bool measured, DType output) const {
    Plan plan = task_size(left.rows(), measured);
    plan.blocks = divide_up(left.rows(), plan.block_rows);
    plan.strips = divide_up(weights_.columns, plan.strip_columns);
    plan.by_strips = form_.amx() || plan.blocks <= 4;
    plan.buffered = form_.resumes() || output != DType::float32;

    const int64_t cells = form_.cells(min(slice_, depth_));
    constexpr int64_t half_of_l1 = 6144, square_rows = 2 * Amx::side;
    plan.left_step = odd_stride(cells + lanes);
    plan.copied_rows =
        form_.amx() ? max(1, half_of_l1 / (square_rows * plan.left_step)) * square_rows : plan.block_rows;
    plan.sums_step = odd_stride(plan.strip_columns);
    plan.sums_at = in_place_ ? 0 : plan.copied_rows * plan.left_step;
    plan.panels_at = plan.sums_at + (plan.buffered ? plan.block_rows * plan.sums_step : 0);
    plan.space = plan.panels_at + (whole_ ? 0 : round_up(cells * plan.strip_columns, cache_line));
    plan.table_size = round_up(in_place_ ? left.segments() * plan.block_rows : plan.copied_rows, cache_line);
    return plan;
  }

  /// Batch statistics are summed by blocks, so if they are `measured` the sizes alone decide the rows.
  Plan task_size(int64_t rows, bool measured) const {
    const int64_t columns = weights_.columns, unit = form_.row_unit(), panels = divide_up(columns, 64);
    const int64_t usual = form_.amx() && columns <= 32 ? most_rows : form_.tile == Tile::dot ? 192 : 96;
    const int64_t most = rows <= lone_rows ? lone_rows : min(usual, max(48, rows * panels / 64));
    const int64_t height = measured || !whole_ || panels >= usable_threads() ? even_part(rows, most, unit)
                                                                             : shared_part(rows, most, unit, panels);
    const int64_t blocks = divide_up(rows, height);
    if (!form_.amx()) {
      // A copy of the left should serve many columns. One row waits for memory, which comes faster in longer runs.
      const int64_t in_cache = blocks <= 4 ? 64 : form_.cells(slice_) > 128 ? 128 : 256;
      const int64_t widest = !in_place_ ? 256 * form_.per_cell() : rows == 1 ? 128 : in_cache;
      return {height, shared_part(columns, widest, width_, blocks)};
    }
    const int64_t cached = (blocks > 1 ? 1024 : 256) * 256 / max(whole_ ? form_.cells(depth_) : 256, 1);
    return {height, shared_part(columns, max(64, min(cached, 512)), width_, blocks)};
  }

  /// For what the next task begins with.
  Fetcher fetcher_for(const Patches& left, const Plan& plan, const Task& task) const {
    Fetcher fetcher;
    if (form_.amx() && whole_ && plan.blocks == 1) {
      const Matrix panels{{all_panels(panels_, 0, task.column + plan.strip_columns).first}, 0};
      fetcher.add(panels.ahead(1, task.columns * form_.cells(depth_)));
    }
    if (plan.by_strips || task.column + task.columns == weights_.columns)
      fetcher.add(left.ahead(task.first + task.rows, plan.block_rows, 0, form_.amx() ? depth_ : min(depth_, slice_)));
    return fetcher;
  }

  void multiply_slices(const Patches& left, const Plan& plan, const Task& task, Fetcher& fetcher) const {
    fetcher.spread_over(form_.fetches(task.rows, task.columns, depth_, divide_up(depth_, slice_)));
    const int64_t segment = max(left.segment(), 1);
    for (int64_t k = 0, steps = 0; k < max(depth_, 1); k += max(steps, 1)) {  // an empty product has one slice
      steps = min(min(slice_, stretch_ - k % stretch_), depth_ - k);
      const Panels own{task.space + plan.panels_at, width_, form_.cells(steps) * width_};
      const Panels panels = whole_ ? all_panels(panels_, k, task.column) : own;
      const bool last = k + steps >= depth_;
      Product product{.columns = task.columns,
                      .taps = in_place_ ? divide_up(steps, segment) : 1,
                      .depth = form_.cells(in_place_ ? min(steps, segment) : steps),
                      .left = task.table + (in_place_ ? k / segment * task.rows : 0),
                      .left_offset = in_place_ ? form_.cells(k % segment) : 0,
                      .right = panels.first,
                      .right_step = width_,
                      .panel_step = panels.step,
                      .width = width_,
                      .add = form_.resumes() ? last && task.add : k > 0 || task.add,
                      .resume = form_.resumes() && k > 0,
                      .result = last ? task.result : Out{},
                      .fetcher = &fetcher};
      if (!whole_) {
        pack_slice(k, steps, task.column, task.columns, own);
        // A single row has too little arithmetic to hide the prefetches of the next slice. With AVX2 (8 lanes) they
        // triple its time on AMD's Zen 1, so they are left out there.
        const bool crowded = task.rows == 1 && lanes == 8;
        const bool more = k + steps < depth_ && !weights_.first.transposed && !crowded;
        product.fetch(more ? weights_.from(k + steps, task.column).ahead(steps, task.columns) : Ahead{});
      }
      for (int64_t r = 0; r < task.rows; r += plan.copied_rows) {
        product.rows = min(plan.copied_rows, task.rows - r);
        product.out = task.out + r;
        product.result_rows = task.offsets + r;
        const int64_t size = product.depth * form_.per_cell();
        if (!in_place_) left.copy(form_.pairs(), task.first + r, product.rows, k, size, task.space, plan.left_step);
        form_.multiply(product);
      }
    }
  }

  int64_t panels_size() const { return round_up(weights_.columns, width_) * form_.cells(depth_); }
  int64_t packed_size() const { return panels_size() + (form_.bytes() ? int8::Scales::floats(weights_.columns) : 0); }
  int8::Scales weight_scales(float* packed) const { return {packed + panels_size(), weights_.columns}; }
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
    if (form_.bytes())
      return int8::pack_weights(weights_.first, weights_.tap_depth, weights_.columns, all_panels(to, 0, 0),
                                weight_scales(to));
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

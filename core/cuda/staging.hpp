// Brings operands into the dtype and the layout that cuBLAS and cuDNN want, and results back.
#pragma once

#include <optional>
#include <spool/core/cuda/elementwise.hpp>
#include <spool/core/cuda/jobs.hpp>
#include <spool/core/cuda/weights.hpp>

namespace spool::cuda {

/// Numbers as (rows, columns).
struct Table {
  Out numbers;
  int64_t columns;

  Table(In from, int64_t width, int64_t first_row = 0)
      : numbers{static_cast<char*>(const_cast<void*>(from.address)) + first_row * width * size_of(from.dtype),
                from.dtype},
        columns(width) {}
};

/// to = or += from. Columns that `from` lacks are zeros.
template <int N>
void copy_table(int64_t rows, Table from, Table to, bool add) {
  for_each(rows * to.columns / N, [=] __device__(int64_t i) {
    const int64_t row = i * N / to.columns, column = i * N - row * to.columns;
    Vector<N> values = add ? load<N>(to.numbers, i * N) : Vector<N>{};
    each<N>([&](int k) {
      values[k] += column + k < from.columns ? read(from.numbers, row * from.columns + column + k) : 0;
    });
    store(to.numbers, i * N, values);
  });
}

/// A table in the dtype and width that a library needs: itself if it has them, else scratch space.
class Staged {
 public:
  Staged(int64_t rows, Table given, DType dtype, int64_t columns) : rows_(rows), given_(given), staged_(given) {
    if (dtype == given.numbers.dtype && columns == given.columns) return;
    staged_ = Table({space_.emplace(rows * columns * size_of(dtype)).address(), dtype}, columns);
  }

  Out numbers() const { return staged_.numbers; }
  bool is_copy() const { return space_.has_value(); }

  /// For an operand, before the library's call.
  const void* fetch() const {
    if (is_copy()) transfer(given_, staged_, false);
    return staged_.numbers.address;
  }

  /// For a result, after it.
  void deliver(bool add) const {
    if (is_copy()) transfer(staged_, given_, add);
  }

 private:
  void transfer(Table from, Table to, bool add) const {
    if (from.columns == to.columns && !add) {
      return convert(rows_ * to.columns, from.numbers.dtype, from.numbers.address, to.numbers.dtype,
                     to.numbers.address);
    }
    (to.columns % 8 == 0 ? copy_table<8> : copy_table<1>)(rows_, from, to, add);
  }

  int64_t rows_;
  Table given_, staged_;
  std::optional<Scratch> space_;
};

/// Writes some images, from the one numbered `first`, as a folded plan has them: each block of pixels as one pixel.
inline void fold_images(const Window& w, const Planned& planned, In images, int64_t first, Out folded) {
  const Window& to = planned.window;
  const bool folds_rows = planned.block_height > 1, folds_columns = planned.block_width > 1;
  const int run = static_cast<int>(planned.block_width * w.channels), line = static_cast<int>(w.width * w.channels);
  const int vectors = static_cast<int>(to.channels / 8), height = static_cast<int>(to.height),
            width = static_cast<int>(to.width);
  for_each(to.batch * to.height * to.width * vectors, [=] __device__(int64_t i) {
    const int pixel = static_cast<int>(i) / vectors, channel = 8 * (static_cast<int>(i) - pixel * vectors);
    const int row = pixel / width, column = pixel - row * width, image = row / height;
    const int top = static_cast<int>(folds_rows ? (row - image * height) * w.stride_height - w.padding_height
                                                : row - image * height);
    const int left =
        static_cast<int>((folds_columns ? column * w.stride_width - w.padding_width : column) * w.channels);
    int down = channel / run;
    int along = channel - down * run;  // a row of the block is one run of the image's numbers
    Vector<8> values;
    each<8>([&](int k) {
      const int y = top + down, x = left + along;
      const bool inside = down < planned.block_height && 0 <= y && y < w.height && 0 <= x && x < line;
      values[k] = inside ? read(images, ((first + image) * w.height + y) * line + x) : 0;
      if (++along == run) along = 0, ++down;
    });
    store(folded, 8 * i, values);
  });
}

/// Copies weights into their layout or, `Back`, a gradient out of it. An item is 8 of their channels. Neighbouring
/// threads have neighbouring filters, so both sides move 16 bytes or more at a time.
template <bool Back>
struct TurnJob {
  int64_t items;
  int64_t channels, planned_channels;
  int filters, planned_filters, kernel_height, kernel_width, planned_width, block_height, block_width;
  bool add;  // to the gradient that is there
  Out ours, theirs;

  static TurnJob of(const WeightLayout& layout, In ours, void* theirs, bool add = false) {
    const Window &w = layout.window, &planned = layout.planned.window;
    const auto small = [](int64_t number) { return static_cast<int>(number); };
    return {layout.size() / 8,
            w.channels,
            planned.channels,
            small(w.filters),
            small(planned.filters),
            small(w.kernel_height),
            small(w.kernel_width),
            small(planned.kernel_width),
            small(layout.planned.block_height),
            small(layout.planned.block_width),
            add,
            {const_cast<void*>(ours.address), ours.dtype},
            {theirs, layout.dtype}};
  }

  /// Which of our rows (taps * channels) is this channel of one of their taps; -1 if it is padding.
  __device__ int64_t our_row(int tap, int64_t channel) const {
    if (block_height * block_width == 1) return channel < channels ? tap * channels + channel : -1;
    const int pixel = static_cast<int>(channel) / static_cast<int>(channels), down = pixel / block_width;
    const int y = tap / planned_width * block_height + down,
              x = tap % planned_width * block_width + pixel % block_width;
    if (down >= block_height || y >= kernel_height || x >= kernel_width) return -1;
    return (y * kernel_width + x) * channels + channel - pixel * channels;
  }

  __device__ void operator()(const Share& share) const {
    const int64_t depth = 8 * items / planned_filters;
    share.for_items([&](int64_t i) {
      const int64_t row = i / planned_filters * 8, filter = i - row / 8 * planned_filters, tap = row / planned_channels;
      Vector<8> values = Back ? load<8>(theirs, filter * depth + row) : Vector<8>{};
      each<8>([&](int k) {
        const int64_t here = our_row(static_cast<int>(tap), row - tap * planned_channels + k);
        if (filter >= filters || here < 0) return;
        if (!Back || add) values[k] += read(ours, here * filters + filter);
        if (Back) write(ours, here * filters + filter, values[k]);
      });
      if (!Back) store(theirs, filter * depth + row, values);
    });
  }
};

/// The address of a copy that is up to date.
inline const void* use_copy(KeptWeights::Copy& copy) {
  copy.in_demand = true;
  if (!copy.stale) return copy.theirs->address();
  for (const KeptWeights::Copy* due : per_gpu<KeptWeights>().take_due()) {
    announce(device(), due->ours.address, Use::read);
    add_job(TurnJob<false>::of(due->layout, due->ours, due->theirs->address()), {.reads = {due->ours.address}});
  }
  catch_up();
  return use_copy(copy);
}

}  // namespace spool::cuda

// Products and convolutions. cuBLAS and cuDNN do the arithmetic; these kernels bring the operands into the dtype and
// the layout that they want. Weights stay float32 and in the CPU's layout, and are converted for each pass.
#pragma once

#include <optional>
#include <spool/core/cuda/batch_norm.hpp>
#include <spool/core/cuda/elementwise.hpp>
#include <spool/core/cuda/products.hpp>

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

template <int N>
void activate(int64_t rows, int64_t columns, const Epilogue& epilogue, Out y) {
  for_each(rows * columns / N, [=] __device__(int64_t i) {
    Vector<N> values = load<N>(y, i * N);
    const Vector<N> bias = epilogue.bias != nullptr ? load<N>({epilogue.bias}, i * N % columns) : Vector<N>{};
    each<N>([&](int k) { values[k] = epilogue.relu ? relu(values[k] + bias[k]) : values[k] + bias[k]; });
    store(y, i * N, values);
  });
}

inline void finish(int64_t rows, int64_t columns, const Epilogue& epilogue, Out y) {
  if (epilogue.bias != nullptr || epilogue.relu)
    (columns % 8 == 0 ? activate<8> : activate<1>)(rows, columns, epilogue, y);
  if (epilogue.moments != nullptr) moments(rows, columns, y, epilogue.moments);
}

inline void matmul(const Matmul& sizes, In a, In b, const Epilogue& epilogue, Out out) {
  const Precision precision = current_precision();
  const DType dtype = detail::stored_as(precision);
  const int64_t rows = sizes.batch * sizes.rows, depth = sizes.depth, columns = sizes.columns;
  const Staged left(rows, {a, depth}, dtype, depth), right(sizes.batch * depth, {b, columns}, dtype, columns);
  const Staged result(rows, {out, columns}, out.dtype == dtype ? dtype : DType::float32, columns);
  run_product(sizes, precision, left.fetch(), right.fetch(), epilogue.add && !result.is_copy(), result.numbers());
  result.deliver(epilogue.add);
  finish(rows, columns, epilogue, out);
}

/// Between our (taps, channels, filters) and cuDNN's (filters, taps, channels) with the planned sizes. Neighbouring
/// threads have neighbouring filters, and each has 8 channels, so both sides move 16 bytes or more at a time.
inline void turn_weights(const Window& w, const Window& planned, Out ours, Out theirs, bool back, bool add) {
  const int64_t taps = w.kernel_height * w.kernel_width, channels = w.channels, filters = w.filters;
  const int64_t all_channels = planned.channels, all_filters = planned.filters;
  for_each(taps * all_channels / 8 * all_filters, [=] __device__(int64_t i) {
    const int64_t filter = i % all_filters, depth = i / all_filters * 8, channel = depth % all_channels;
    const int64_t there = filter * taps * all_channels + depth;
    Vector<8> values = back ? load<8>(theirs, there) : Vector<8>{};
    each<8>([&](int k) {
      if (filter >= filters || channel + k >= channels) return;
      const int64_t here = (depth / all_channels * channels + channel + k) * filters + filter;
      if (!back || add) values[k] += read(ours, here);
      if (back) write(ours, here, values[k]);
    });
    if (!back) store(theirs, there, values);
  });
}

/// Any of the three passes: the one that `pass` names is written, and the other two are read.
inline void convolve_in(Pass pass, const Window& w, In x, In weights, In y, bool add) {
  const Precision precision = current_precision();
  const DType dtype = detail::stored_as(precision);
  const Window planned = as_planned(w);
  const Scratch space(planned.filters * w.kernel_height * w.kernel_width * planned.channels * size_of(dtype));
  const Out ours{const_cast<void*>(weights.address), weights.dtype}, theirs{space.address(), dtype};
  if (pass != Pass::weight_gradient) turn_weights(w, planned, ours, theirs, false, false);
  for (int64_t first = 0; first < w.batch; first += planned.batch) {
    Window piece = planned;
    piece.batch = min(planned.batch, w.batch - first);
    const int64_t pixels = w.height * w.width, out_pixels = w.out_height * w.out_width;
    const Staged input(piece.batch * pixels, {x, w.channels, first * pixels}, dtype, planned.channels);
    const Staged output(piece.batch * out_pixels, {y, w.filters, first * out_pixels}, dtype, planned.filters);
    if (pass != Pass::input_gradient) input.fetch();
    if (pass != Pass::forward) output.fetch();
    const Staged& result = pass == Pass::forward ? output : input;
    run_convolution({piece, pass, precision, add && !result.is_copy()}, input.numbers().address, theirs.address,
                    output.numbers().address);
    pass == Pass::weight_gradient ? turn_weights(w, planned, ours, theirs, true, first > 0) : result.deliver(add);
  }
}

inline void convolve(const Window& w, In x, In weights, const Epilogue& epilogue, Out y) {
  convolve_in(Pass::forward, w, x, weights, y, epilogue.add);
  finish(w.batch * w.out_height * w.out_width, w.filters, epilogue, y);
}

inline void convolve_input_gradient(const Window& w, In dy, In weights, bool add, Out dx) {
  convolve_in(Pass::input_gradient, w, dx, weights, dy, add);
}

inline void convolve_weight_gradient(const Window& w, In x, In dy, float* dweights) {
  convolve_in(Pass::weight_gradient, w, x, {dweights}, dy, false);
}

}  // namespace spool::cuda

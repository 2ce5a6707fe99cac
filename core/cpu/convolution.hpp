// Matrix products, and convolutions of any kernel size, stride, padding and dilation, as uses of the two loop nests.
// 3x3 kernels of stride 1 go to winograd.hpp, unless AMX makes multiplications cheaper than its transforms. Of
// convolutions with groups, only depthwise ones come here.
#pragma once

#include <spool/core/backend/pooling_windows.hpp>
#include <spool/core/cpu/depthwise.hpp>
#include <spool/core/cpu/turned_product.hpp>
#include <spool/core/cpu/winograd.hpp>

namespace spool::cpu::SPOOL_ISA {

inline bool suits_int8(Precision precision, In x, In weights, int64_t depth) {
  return precision == Precision::int8 && x.dtype == DType::float32 && weights.dtype == DType::float32 && 0 < depth &&
         depth <= deepest_int8;
}

inline void int8_product(int64_t rows, const float* x, const Weights& weights, const Epilogue& epilogue, Out out) {
  const int64_t depth = weights.tap_depth, cells = int8::cells_of(depth);
  const Scratch<> bytes(rows * cells), space(int8::Scales::floats(rows));
  const int8::Scales scales(space, rows);
  parallel_rows(rows, depth, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) scales.set(row, int8::quantize_activations(x + row * depth, depth, bytes + row * cells));
  });
  const Window window = Patches::matrix(rows, cells);
  RowProduct({Tile::bytes}, window, DType::float32, weights, true)
      .run(window, {bytes}, epilogue, {out, weights.columns}, &scales);
}

inline void matmul_one(const Matmul& m, In a, In b, const Epilogue& epilogue, Out out) {
  const Weights weights{.first = {b, m.transpose_b ? m.depth : m.columns, m.transpose_b},
                        .tap_depth = m.depth,
                        .columns = m.columns,
                        .kept = m.kept};
  if (m.b_is_weights && suits_int8(m.precision, a, b, m.depth))
    return int8_product(m.rows, a.floats(), weights, epilogue, out);
  const Form form = Form::of(m.precision);
  if (m.transpose_a && !m.transpose_b && out.dtype == DType::float32) {
    return ColumnProduct(form, {Patches::matrix(m.depth, m.rows), a}, {Patches::matrix(m.depth, m.columns), b})
        .run(static_cast<float*>(out.address));
  }
  const Scratch<> turned(m.transpose_a ? 2 * m.rows * m.depth : 0);
  if (m.transpose_a) {
    float* widened = turned + m.rows * m.depth;
    copy_numbers(a, {widened}, m.rows * m.depth);
    transpose(widened, m.rows, m.depth, m.rows, turned, m.depth);
    a = {turned};
  }
  if (m.b_is_weights && m.kept == nullptr && !form.pairs() && b.dtype == DType::float32 && m.depth > 0 &&
      m.rows <= min(most_turned_rows, m.columns))
    return turned_product(m, a, b.floats(), epilogue, out);
  const Window window = Patches::matrix(m.rows, m.depth);
  RowProduct(form, window, a.dtype, weights).run(window, a, epilogue, {out, m.columns});
}

inline void matmul(const Matmul& m, In a, In b, const Epilogue& epilogue, Out out) {
  parallel_for(m.batch, [&](int64_t i) {
    matmul_one(m, a + i * m.rows * m.depth, b + i * m.depth * m.columns, epilogue, out + i * m.rows * m.columns);
  });
}

inline bool takes_winograd(const Convolution& w) { return winograd::suits(w) && !Form::of(w.precision).amx(); }

/// Winograd multiplies pairs only where both of its arrays are bfloat16.
inline Form winograd_form(const Convolution& w, In first, In second) {
  const bool halves = first.dtype == DType::bfloat16 && second.dtype == DType::bfloat16;
  return halves ? Form::of(w.precision) : Form{};
}

inline void convolve(const Convolution& w, In x, In weights, const Epilogue& epilogue, Out y) {
  const Matrix matrix{weights, w.filters};
  const int64_t tap = w.channels / w.groups * w.filters;
  if (depthwise::suits(w))
    return depthwise::convolve(w, x, {matrix, 1, w.filters, 1, 0, tap}, epilogue, {y, w.filters});
  if (takes_winograd(w))
    return winograd::convolve(winograd_form(w, x, y), w, x, {matrix, w.channels, w.filters, 3, tap, 3 * tap, w.kept},
                              epilogue, y);
  const int64_t depth = w.kernel_height * w.kernel_width * w.channels;
  const Weights filters{.first = matrix, .tap_depth = depth, .columns = w.filters, .kept = w.kept};
  const bool pointwise = depth == w.channels && w.stride_height * w.stride_width == 1 && w.out_height == w.height &&
                         w.out_width == w.width;
  // With few channels, quantising takes longer than the product.
  if (pointwise && min(depth, w.filters) >= 64 && suits_int8(w.precision, x, weights, depth))
    return int8_product(w.batch * w.height * w.width, x.floats(), filters, epilogue, y);
  RowProduct(Form::of(w.precision), w, x.dtype, filters).run(w, x, epilogue, {y, w.filters});
}

inline void convolve_weight_gradient(const Convolution& w, In x, In dy, float* dweights) {
  if (depthwise::suits(w)) return depthwise::weight_gradient(w, x, dy, dweights);
  if (takes_winograd(w)) return winograd::weight_gradient(winograd_form(w, x, dy), w, x, dy, dweights);
  const Patches patches(w, x);
  ColumnProduct(Form::of(w.precision), patches, {Patches::matrix(patches.rows(), w.filters), dy}).run(dweights);
}

/// Along one axis, the input pixels `phase`, `phase` + stride, ... all meet the same `taps` of the kernel, `tap_step`
/// apart. Their gradient is a convolution of dy, of stride 1 and with this `padding` and `dilation`, by those taps from
/// the last one backwards.
struct Phase {
  int64_t pixels, taps = 0, last_tap = 0, tap_step = 0, padding = 0, dilation = 1;

  Phase(int64_t phase, const Pooled& forward, int64_t forward_dilation)
      : pixels(divide_up(forward.size - phase, forward.stride)) {
    for (int64_t tap = 0; tap < forward.kernel; ++tap) {
      const int64_t distance = tap * forward_dilation - phase - forward.padding;
      if (distance % forward.stride != 0) continue;
      if (++taps > 1) tap_step = tap - last_tap, dilation = distance / forward.stride - padding;
      last_tap = tap;
      padding = distance / forward.stride;
    }
  }
};

inline void convolve_input_gradient(const Convolution& w, In dy, In weights, bool add, Out dx) {
  const int64_t tap = w.channels / w.groups * w.filters, line = w.width * w.channels;
  for (int64_t top = 0; top < min(w.stride_height, w.height); ++top) {
    for (int64_t start = 0; start < min(w.stride_width, w.width); ++start) {
      const Phase down(top, Pooled::rows(w), w.dilation_height), across(start, Pooled::columns(w), w.dilation_width);
      const bool empty = down.taps * across.taps == 0;
      if (empty && add) continue;
      const Window back{.batch = w.batch,
                        .height = w.out_height,
                        .width = w.out_width,
                        .channels = w.filters,
                        .out_height = down.pixels,
                        .out_width = across.pixels,
                        .filters = w.channels,
                        .kernel_height = empty ? 0 : down.taps,
                        .kernel_width = max(across.taps, 1),
                        .stride_height = 1,
                        .stride_width = 1,
                        .padding_height = down.padding,
                        .padding_width = across.padding,
                        .dilation_height = down.dilation,
                        .dilation_width = across.dilation};
      const int64_t last = empty ? 0 : down.last_tap * w.kernel_width + across.last_tap;
      const Weights flipped{.first = {weights + last * tap, w.filters, true},
                            .tap_depth = w.filters,
                            .columns = w.channels,
                            .across = back.kernel_width,
                            .across_step = -across.tap_step * tap,
                            .down_step = -down.tap_step * w.kernel_width * tap};
      if (takes_winograd(w)) return winograd::convolve(winograd_form(w, dy, dx), back, dy, flipped, {.add = add}, dx);
      const Scatter to{.out = dx + (top * line + start * w.channels),
                       .pixel_step = w.stride_width * w.channels,
                       .height = down.pixels,
                       .width = across.pixels,
                       .line_step = w.stride_height * line,
                       .image_step = w.height * line};
      depthwise::suits(w) ? depthwise::convolve(back, dy, flipped, {.add = add}, to)
                          : RowProduct(Form::of(w.precision), back, dy.dtype, flipped).run(back, dy, {.add = add}, to);
    }
  }
}

}  // namespace spool::cpu::SPOOL_ISA

// Matrix products, and convolutions of any kernel size, stride and padding, as uses of the two loop nests. 3x3 kernels
// of stride 1 go to winograd.hpp, unless AMX makes multiplications cheaper than its transforms.
#pragma once

#include <spool/core/cpu/winograd.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void matmul_one(const Matmul& m, In a, In b, const Epilogue& epilogue, Out out) {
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
  const Window window = Patches::matrix(m.rows, m.depth);
  const Matrix right{b, m.transpose_b ? m.depth : m.columns, m.transpose_b};
  RowProduct(form, window, a.dtype, {.first = right, .tap_depth = m.depth, .columns = m.columns, .kept = m.kept})
      .run(window, a, epilogue, {out, m.columns});
}

inline void matmul(const Matmul& m, In a, In b, const Epilogue& epilogue, Out out) {
  parallel_for(m.batch, [&](int64_t i) {
    matmul_one(m, a + i * m.rows * m.depth, b + i * m.depth * m.columns, epilogue, out + i * m.rows * m.columns);
  });
}

inline bool takes_winograd(const Convolution& w) { return winograd::suits(w) && !Form::of(w.precision).amx(); }

/// For Winograd's gradients, which read these two.
inline Form gradient_form(const Convolution& w, In first, In second) {
  const bool halves = first.dtype == DType::bfloat16 && second.dtype == DType::bfloat16;
  return halves ? Form::of(w.precision) : Form{};
}

inline void convolve(const Convolution& w, In x, In weights, const Epilogue& epilogue, Out y) {
  const Matrix matrix{weights, w.filters};
  const int64_t tap = w.channels * w.filters;
  // Small images fill Winograd's tiles badly, so a direct product of pairs beats its float32 there.
  const bool small = Form::of(w.precision).pairs() && w.out_height * w.out_width < 64;
  if (takes_winograd(w) && !small)
    return winograd::convolve({}, w, x, {matrix, w.channels, w.filters, 3, tap, 3 * tap, w.kept}, epilogue, y);
  const int64_t depth = w.kernel_height * w.kernel_width * w.channels;
  RowProduct(Form::of(w.precision), w, x.dtype,
             {.first = matrix, .tap_depth = depth, .columns = w.filters, .kept = w.kept})
      .run(w, x, epilogue, {y, w.filters});
}

inline void convolve_weight_gradient(const Convolution& w, In x, In dy, float* dweights) {
  if (takes_winograd(w)) return winograd::weight_gradient(gradient_form(w, x, dy), w, x, dy, dweights);
  const Patches patches(w, x);
  ColumnProduct(Form::of(w.precision), patches, {Patches::matrix(patches.rows(), w.filters), dy}).run(dweights);
}

/// Along one axis, the input pixels `phase`, `phase` + stride, ... all meet the same `taps` of the kernel. Their
/// gradient is a convolution of dy, of stride 1 and with this `padding`, by those taps from the last one backwards.
struct Phase {
  int64_t pixels, taps, last_tap, padding;

  Phase(int64_t phase, int64_t size, int64_t kernel, int64_t stride, int64_t forward_padding)
      : pixels(divide_up(size - phase, stride)),
        taps(divide_up(max(kernel - (phase + forward_padding) % stride, 0), stride)),
        last_tap((phase + forward_padding) % stride + max(taps - 1, 0) * stride),
        padding(taps - 1 - (phase + forward_padding) / stride) {}
};

inline void convolve_input_gradient(const Convolution& w, In dy, In weights, bool add, Out dx) {
  const int64_t tap = w.channels * w.filters, line = w.width * w.channels;
  for (int64_t top = 0; top < min(w.stride_height, w.height); ++top) {
    for (int64_t start = 0; start < min(w.stride_width, w.width); ++start) {
      const Phase down(top, w.height, w.kernel_height, w.stride_height, w.padding_height);
      const Phase across(start, w.width, w.kernel_width, w.stride_width, w.padding_width);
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
                        .padding_width = across.padding};
      const int64_t last = empty ? 0 : down.last_tap * w.kernel_width + across.last_tap;
      const Weights flipped{.first = {weights + last * tap, w.filters, true},
                            .tap_depth = w.filters,
                            .columns = w.channels,
                            .across = back.kernel_width,
                            .across_step = -w.stride_width * tap,
                            .down_step = -w.stride_height * w.kernel_width * tap};
      if (takes_winograd(w)) return winograd::convolve(gradient_form(w, dy, dx), back, dy, flipped, {.add = add}, dx);
      const Scatter to{.out = dx + (top * line + start * w.channels),
                       .pixel_step = w.stride_width * w.channels,
                       .height = down.pixels,
                       .width = across.pixels,
                       .line_step = w.stride_height * line,
                       .image_step = w.height * line};
      RowProduct(Form::of(w.precision), back, dy.dtype, flipped).run(back, dy, {.add = add}, to);
    }
  }
}

}  // namespace spool::cpu::SPOOL_ISA

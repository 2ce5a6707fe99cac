// The differentiable ops that change an image's size and have no weights. Images are (N, H, W, C).
#pragma once

#include <spool/autograd/ops.hpp>
#include <spool/core/layer_math.hpp>

namespace spool {

struct PoolOptions {
  Extent kernel = 2;
  Extent stride = kernel, padding = 0;
  bool ceil_mode = false;         // a last window that is not whole gives an output too
  bool count_include_pad = true;  // padding counts as zeros in an average
};

namespace detail {

inline Sliding sliding_of(const PoolOptions& options) {
  return {options.stride, options.padding, 1, 1, options.ceil_mode, options.count_include_pad};
}

inline Op pooling_op(const char* name, const PoolOptions& options) {
  return {name,
          {{"kernel", options.kernel},
           {"stride", options.stride},
           {"padding", options.padding},
           {"ceil_mode", options.ceil_mode},
           {"count_include_pad", options.count_include_pad}}};
}

}  // namespace detail

inline Variable max_pool(const Variable& x, PoolOptions options = {}) {
  const detail::Sliding sliding = detail::sliding_of(options);
  return record_outputs(
      detail::pooling_op("max_pool", options), {x}, Keep::output(1),
      [=, tracked = Tape::tracks(x)](const Tensors& in) {
        Tensors out(tracked ? 2 : 1);
        out[0] = detail::max_pool(in[0], options.kernel, sliding, tracked ? &out[1] : nullptr);
        return out;
      },
      [=](Backward& op) {
        op.add(0, detail::max_pool_gradient(op.gradient(), op.output(1), op.shape(0), options.kernel, sliding));
      })[0];
}

inline Variable average_pool(const Variable& x, PoolOptions options = {}) {
  const detail::Sliding sliding = detail::sliding_of(options);
  return record(
      detail::pooling_op("average_pool", options), {x}, Keep::nothing,
      [=](const Tensors& in) { return detail::average_pool(in[0], options.kernel, sliding); },
      [=](Backward& op) {
        op.add(0, detail::average_pool_gradient(op.gradient(), op.shape(0), options.kernel, sliding));
      });
}

/// (N, H, W, C) -> (N, size.height, size.width, C), by windows that divide the image evenly.
inline Variable adaptive_average_pool(const Variable& x, Extent size) {
  return record(
      {"adaptive_average_pool", {{"size", size}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return detail::adaptive_average_pool(in[0], size); },
      [](Backward& op) { op.add(0, detail::adaptive_average_pool_gradient(op.gradient(), op.shape(0))); });
}

/// (N, H, W, C) -> (N, C).
inline Variable global_average_pool(const Variable& x) { return flatten(adaptive_average_pool(x, 1)); }

struct ResizeOptions {
  enum class Mode { nearest, bilinear };
  Mode mode = Mode::nearest;
  bool align_corners = false;  // the centres of the corner pixels stay in place, not their outer edges
};

/// (N, H, W, C) -> (N, size.height, size.width, C), as PyTorch's `interpolate` does, without antialiasing.
inline Variable resize(const Variable& x, Extent size, ResizeOptions options = {}) {
  const detail::Interpolation how{options.mode == ResizeOptions::Mode::bilinear, options.align_corners};
  return record(
      {"resize", {{"size", size}, {"bilinear", how.linear}, {"align_corners", how.align_corners}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return detail::resize(in[0], size, how); },
      [=](Backward& op) { op.add(0, detail::resize_gradient(op.gradient(), op.shape(0), how)); });
}

}  // namespace spool

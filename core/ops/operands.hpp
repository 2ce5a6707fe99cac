// Private: the checks and the allocations that the shape rules of layers share.
#pragma once

#include <spool/core/backend/launch.hpp>
#include <spool/core/layer_math.hpp>

namespace spool::detail {

inline Tensor floats_beside(const Tensor& x, const Shape& shape) {
  return Tensor::empty(shape, DType::float32, x.device());
}
inline Tensor like(const Tensor& x, const Shape& shape) { return Tensor::empty(shape, x.dtype(), x.device()); }

inline int64_t rows_of(const Tensor& x) { return x.shape().part(0, x.rank() - 1).elements(); }

inline void require_images(const char* op, const Shape& x) {
  require(x.rank() == 4 && x.part(1, 4).elements() > 0, op, "the input is ", x,
          ", but images are (N, H, W, C), where only N may be 0.");
}

inline void require_per_channel(const char* op, const char* name, const Tensor& values, int64_t channels) {
  require(!values.defined() || values.shape() == Shape{channels}, op, "the ", name, " is ", values.shape(),
          ", but there are ", channels, " channels.");
}

inline seam::Window slide(const char* op, const Shape& x, Extent kernel, const Sliding& sliding, int64_t filters) {
  const Extent stride = sliding.stride, padding = sliding.padding, dilation = sliding.dilation;
  constexpr int64_t limit = 1 << 20;
  require(std::min({kernel.height, kernel.width, stride.height, stride.width, dilation.height, dilation.width}) > 0 &&
              std::min(padding.height, padding.width) >= 0 &&
              std::max({kernel.height, kernel.width, stride.height, stride.width, padding.height, padding.width,
                        dilation.height, dilation.width}) <= limit,
          op, "the kernel ", kernel, ", the stride ", stride, " and the dilation ", dilation,
          " must be positive and the padding ", padding, " not negative, with none above ", limit, ".");
  const Extent reach{(kernel.height - 1) * dilation.height + 1, (kernel.width - 1) * dilation.width + 1};
  const auto windows = [&](int64_t size, int64_t span, int64_t step, int64_t margin) {
    const int64_t spare = size + 2 * margin - span + (sliding.round_up ? step - 1 : 0);
    require(spare >= 0, op, "the input ", x, " with padding ", padding, " is smaller than the kernel ", reach,
            ". Use larger images.");
    const bool only_padding = sliding.round_up && spare / step * step >= size + margin;  // in the last window
    return spare / step + (only_padding ? 0 : 1);
  };
  return {.batch = x[0],
          .height = x[1],
          .width = x[2],
          .channels = x[3],
          .out_height = windows(x[1], reach.height, stride.height, padding.height),
          .out_width = windows(x[2], reach.width, stride.width, padding.width),
          .filters = filters,
          .kernel_height = kernel.height,
          .kernel_width = kernel.width,
          .stride_height = stride.height,
          .stride_width = stride.width,
          .padding_height = padding.height,
          .padding_width = padding.width,
          .dilation_height = dilation.height,
          .dilation_width = dilation.width,
          .groups = sliding.groups};
}

inline Shape output_of(const seam::Window& w) { return {w.batch, w.out_height, w.out_width, w.filters}; }

/// The kernel's view of a batch norm.
seam::BatchNorm describe(Launch& call, const Normalization& norm);
/// A batch norm's residual, if it has one, in the dtype of its input.
Tensor residual_for(const Tensor& residual, const Tensor& x);

}  // namespace spool::detail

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
  require(x.rank() == 4 && x.elements() > 0, op, "the input is ", x, ", but images are (N, H, W, C), with no size 0.");
}

inline void require_per_channel(const char* op, const char* name, const Tensor& values, int64_t channels) {
  require(!values.defined() || values.shape() == Shape{channels}, op, "the ", name, " is ", values.shape(),
          ", but there are ", channels, " channels.");
}

inline seam::Window slide(const char* op, const Shape& x, Extent kernel, Sliding sliding, int64_t filters) {
  const auto [stride, padding] = sliding;
  constexpr int64_t limit = 1 << 20;
  require(std::min({kernel.height, kernel.width, stride.height, stride.width}) > 0 &&
              std::min(padding.height, padding.width) >= 0 &&
              std::max({stride.height, stride.width, padding.height, padding.width}) <= limit,
          op, "the kernel ", kernel, " and the stride ", stride, " must be positive and the padding ", padding,
          " not negative, with none above ", limit, ".");
  const int64_t spare_rows = x[1] + 2 * padding.height - kernel.height;
  const int64_t spare_columns = x[2] + 2 * padding.width - kernel.width;
  require(spare_rows >= 0 && spare_columns >= 0, op, "the input ", x, " with padding ", padding,
          " is smaller than the kernel ", kernel, ". Use larger images.");
  return {x[0],
          x[1],
          x[2],
          x[3],
          spare_rows / stride.height + 1,
          spare_columns / stride.width + 1,
          filters,
          kernel.height,
          kernel.width,
          stride.height,
          stride.width,
          padding.height,
          padding.width};
}

inline Shape output_of(const seam::Window& w) { return {w.batch, w.out_height, w.out_width, w.filters}; }

/// The kernel's view of a batch norm.
seam::BatchNorm describe(Launch& call, const Normalization& norm);
/// A batch norm's residual, if it has one, in the dtype of its input.
Tensor residual_for(const Tensor& residual, const Tensor& x);

}  // namespace spool::detail

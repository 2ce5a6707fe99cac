// The shape rules of pooling and resizing.
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

seam::Pooling pooling(const char* op, const Shape& x, Extent kernel, Sliding sliding) {
  require_images(op, x);
  const seam::Window window = slide(op, x, kernel, sliding, x[3]);
  require(2 * sliding.padding.height <= kernel.height && 2 * sliding.padding.width <= kernel.width, op, "the padding ",
          sliding.padding, " may be at most half of the kernel ", kernel, ".");
  return {window, sliding.count_padding};
}

seam::Pooling adaptive_pooling(const Shape& x, Extent size) {
  require_images("adaptive_average_pool", x);
  require(size.height > 0 && size.width > 0, "adaptive_average_pool", "the size ", size, " must be positive.");
  return {{x[0], x[1], x[2], x[3], size.height, size.width, x[3], 0, 0, 0, 0, 0, 0}, false};
}

Tensor average(const seam::Pooling& window, const Tensor& x) {
  Tensor y = like(x, output_of(window));
  launch("average_pool", y, 0, &Kernels::average_pool, window, input(x), output(y));
  return y;
}

Tensor average_gradient(const seam::Pooling& window, const Tensor& dy, const Shape& x_shape) {
  Tensor dx = like(dy, x_shape);
  launch("average_pool_gradient", dx, 0, &Kernels::average_pool_gradient, window, input(dy), output(dx));
  return dx;
}

/// Along one axis, from `length` pixels to `out_length`; or for the gradient the other way.
Tensor resample(const Tensor& from, int axis, int64_t length, int64_t out_length, Interpolation how, bool gradient) {
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0; };
  const float scale = how.align_corners ? ratio(length - 1, out_length - 1) : ratio(length, out_length);
  Shape shape = from.shape();
  const seam::Resampling sizes{{shape.part(0, axis).elements(), length, shape.part(axis + 1, 4).elements()},
                               out_length,
                               scale,
                               how.linear && !how.align_corners ? (scale - 1) / 2 : 0,
                               how.linear};
  shape[axis] = gradient ? length : out_length;
  Tensor to = like(from, shape);
  launch(gradient ? "resize_gradient" : "resize", to, 0, &Kernels::resample, sizes, gradient, input(from), output(to));
  return to;
}

}  // namespace

Tensor max_pool(const Tensor& x, Extent kernel, Sliding sliding, Tensor* winners) {
  const seam::Window window = pooling("max_pool", x.shape(), kernel, sliding);
  Tensor y = like(x, output_of(window));
  Tensor positions;
  if (winners != nullptr) {  // bfloat16 counts exactly up to 256
    positions = *winners = kernel.height * kernel.width <= 256 ? like(x, y.shape()) : floats_beside(x, y.shape());
  }
  launch("max_pool", y, 0, &Kernels::max_pool, window, input(x), output(y), output(positions));
  return y;
}

Tensor max_pool_gradient(const Tensor& dy, const Tensor& winners, const Shape& x_shape, Extent kernel,
                         Sliding sliding) {
  Tensor dx = like(dy, x_shape);
  launch("max_pool_gradient", dx, 0, &Kernels::max_pool_gradient, pooling("max_pool", x_shape, kernel, sliding),
         input(dy), input(winners), output(dx));
  return dx;
}

Tensor average_pool(const Tensor& x, Extent kernel, Sliding sliding) {
  return average(pooling("average_pool", x.shape(), kernel, sliding), x);
}

Tensor average_pool_gradient(const Tensor& dy, const Shape& x_shape, Extent kernel, Sliding sliding) {
  return average_gradient(pooling("average_pool", x_shape, kernel, sliding), dy, x_shape);
}

Tensor adaptive_average_pool(const Tensor& x, Extent size) { return average(adaptive_pooling(x.shape(), size), x); }

Tensor adaptive_average_pool_gradient(const Tensor& dy, const Shape& x_shape) {
  return average_gradient(adaptive_pooling(x_shape, {dy.shape()[1], dy.shape()[2]}), dy, x_shape);
}

Tensor resize(const Tensor& x, Extent size, Interpolation how) {
  require_images("resize", x.shape());
  require(std::min(size.height, size.width) > 0, "resize", "the size ", size, " must be positive.");
  require(how.linear || !how.align_corners, "resize", "align_corners needs bilinear interpolation.");
  return resample(resample(x, 2, x.shape()[2], size.width, how, false), 1, x.shape()[1], size.height, how, false);
}

Tensor resize_gradient(const Tensor& dy, const Shape& x_shape, Interpolation how) {
  return resample(resample(dy, 1, x_shape[1], dy.shape()[1], how, true), 2, x_shape[2], dy.shape()[2], how, true);
}

}  // namespace spool::detail

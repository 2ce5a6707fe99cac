// The shape rules of pooling.
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

seam::Window pooling(const char* op, const Shape& x, Extent kernel, Sliding sliding) {
  require_images(op, x);
  const seam::Window window = slide(op, x, kernel, sliding, x[3]);
  require(2 * sliding.padding.height <= kernel.height && 2 * sliding.padding.width <= kernel.width, op, "the padding ",
          sliding.padding, " may be at most half of the kernel ", kernel, ".");
  return window;
}

seam::Window adaptive_pooling(const Shape& x, Extent size) {
  require_images("adaptive_average_pool", x);
  require(size.height > 0 && size.width > 0, "adaptive_average_pool", "the size ", size, " must be positive.");
  return {x[0], x[1], x[2], x[3], size.height, size.width, x[3], 0, 0, 0, 0, 0, 0};
}

Tensor average(const seam::Window& window, const Tensor& x) {
  Tensor y = like(x, output_of(window));
  launch("average_pool", y, 0, &Kernels::average_pool, window, input(x), output(y));
  return y;
}

Tensor average_gradient(const seam::Window& window, const Tensor& dy, const Shape& x_shape) {
  Tensor dx = like(dy, x_shape);
  launch("average_pool_gradient", dx, 0, &Kernels::average_pool_gradient, window, input(dy), output(dx));
  return dx;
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

}  // namespace spool::detail

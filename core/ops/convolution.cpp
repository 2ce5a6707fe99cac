// The shape rules of convolutions.
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

seam::Convolution convolution(const Shape& x, const Shape& weight, Sliding sliding, const Tensor& values = {}) {
  require_images("conv2d", x);
  require(weight.rank() == 4 && weight.elements() > 0, "conv2d", "the weights are ", weight,
          ", but must be (height, width, in / groups, out).");
  require(sliding.groups > 0 && weight[3] % sliding.groups == 0, "conv2d", "the ", weight[3],
          " outputs cannot be divided into ", sliding.groups, " groups.");
  require(x[3] == weight[2] * sliding.groups, "conv2d", "the input ", x, " has ", x[3],
          " channels, but the weights expect ", weight[2] * sliding.groups, ". Images are (N, H, W, C).");
  return {slide("conv2d", x, {weight[0], weight[1]}, sliding, weight[3]), current_precision(),
          KernelAccess::kept_panels(values)};
}

double flops_of(const seam::Window& w) {
  const int64_t depth = w.kernel_height * w.kernel_width * w.channels / w.groups;
  return 2.0 * static_cast<double>(output_of(w).elements()) * static_cast<double>(depth);
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu, Tensor* moments) {
  const seam::Convolution window = convolution(x.shape(), weight.shape(), sliding, weight);
  require_per_channel("conv2d", "bias", bias, window.filters);
  Tensor y = Tensor::empty(output_of(window), product_dtype(x.device()), x.device());
  Launch call("conv2d", y);
  seam::Epilogue epilogue{.bias = call.address(optional_input<float>(bias)), .relu = relu};
  if (moments != nullptr) {
    *moments = (y.size() > 0 ? Tensor::empty : Tensor::zeros)({2, window.filters}, DType::float32, x.device());
    epilogue.moments = call.address(output<float>(*moments));
  }
  call.run(flops_of(window), &Kernels::convolve, window, input(x), input(weight), epilogue, output(y));
  return y;
}

Tensor conv2d_input_gradient(const Tensor& dy, const Tensor& weight, const Shape& x_shape, Sliding sliding,
                             Tensor sum) {
  const seam::Convolution window = convolution(x_shape, weight.shape(), sliding);
  const bool add = sum.defined();
  if (!sum.unique()) sum = add ? sum.clone() : like(dy, x_shape);
  launch("conv2d_input_gradient", sum, flops_of(window), &Kernels::convolve_input_gradient, window, input(dy),
         input(weight), add, add ? updated(sum) : output(sum));
  return sum;
}

Tensor conv2d_weight_gradient(const Tensor& x, const Tensor& dy, const Shape& weight, Sliding sliding) {
  const seam::Convolution window = convolution(x.shape(), weight, sliding);
  if (window.batch == 0) return Tensor::zeros(weight, DType::float32, x.device());
  Tensor result = floats_beside(x, weight);
  launch("conv2d_weight_gradient", result, flops_of(window), &Kernels::convolve_weight_gradient, window, input(x),
         input(dy), output<float>(result));
  return result;
}

Shape transposed_output(const Shape& x, const Shape& weight, Sliding sliding, Extent extra) {
  const char* op = "conv_transpose2d";
  const Extent stride = sliding.stride, padding = sliding.padding;
  require_images(op, x);
  require(weight.rank() == 4, op, "the weights are ", weight, ", but must be (height, width, out, in).");
  require(x[3] == weight[3], op, "the input ", x, " has ", x[3], " channels, but the weights expect ", weight[3],
          ". Images are (N, H, W, C).");
  require(std::min(extra.height, extra.width) >= 0 && extra.height < stride.height && extra.width < stride.width, op,
          "the output padding ", extra, " must be from 0 to below the stride ", stride, ".");
  const Shape shape{x[0], (x[1] - 1) * stride.height - 2 * padding.height + weight[0] + extra.height,
                    (x[2] - 1) * stride.width - 2 * padding.width + weight[1] + extra.width, weight[2]};
  require(std::min(shape[1], shape[2]) > 0, op, "the padding ", padding, " leaves nothing of the output for the input ",
          x, ". Use less.");
  return shape;
}

Tensor conv2d_normalized(const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu,
                         const Normalization& norm, const Tensor& residual) {
  const Tensor& x = norm.x;
  const seam::Convolution window = convolution(x.shape(), weight.shape(), sliding, weight);
  require_per_channel("conv2d", "bias", bias, window.filters);
  Tensor y = Tensor::empty(output_of(window), product_dtype(x.device()), x.device());
  const Tensor addend = residual_for(residual, y);
  Launch call("conv2d", y);
  const seam::BatchNorm described =
      describe(call, {y, norm.moments, norm.weight, norm.bias, norm.epsilon, norm.activation});
  const seam::Epilogue epilogue{.bias = call.address(optional_input<float>(bias)),
                                .relu = relu,
                                .norm = &described,
                                .residual = call.address(optional_input(addend))};
  call.run(flops_of(window), &Kernels::convolve, window, input(x), input(weight), epilogue, output(y));
  return y;
}

}  // namespace spool::detail

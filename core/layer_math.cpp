// The shape rules of the functions in layer_math.hpp.
#include <spool/core/layer_math.hpp>

#include <cmath>
#include <spool/core/launch.hpp>
#include <spool/core/math.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

Tensor floats_beside(const Tensor& x, const Shape& shape) { return Tensor::empty(shape, DType::float32, x.device()); }
Tensor like(const Tensor& x, const Shape& shape) { return Tensor::empty(shape, x.dtype(), x.device()); }
int64_t rows_of(const Tensor& x) { return x.shape().part(0, x.rank() - 1).elements(); }

void require_images(const char* op, const Shape& x) {
  require(x.rank() == 4 && x.elements() > 0, op, "the input is ", x, ", but images are (N, H, W, C), with no size 0.");
}

void require_per_channel(const char* op, const char* name, const Tensor& values, int64_t channels) {
  require(!values.defined() || values.shape() == Shape{channels}, op, "the ", name, " is ", values.shape(),
          ", but there are ", channels, " channels.");
}

void require_residual(const Tensor& residual, const Tensor& x) {
  require(!residual.defined() || residual.shape() == x.shape(), "batch_norm", "the residual ", residual.shape(),
          " must have the shape of the input ", x.shape(), ".");
}

seam::Window slide(const char* op, const Shape& x, Extent kernel, Sliding sliding, int64_t filters) {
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

seam::Window convolution(const Shape& x, const Shape& weight, Sliding sliding) {
  require_images("conv2d", x);
  require(weight.rank() == 4 && weight.elements() > 0, "conv2d", "the weights are ", weight,
          ", but must be (height, width, in, out).");
  require(x[3] == weight[2], "conv2d", "the input ", x, " has ", x[3], " channels, but the weights expect ", weight[2],
          ". Images are (N, H, W, C).");
  return slide("conv2d", x, {weight[0], weight[1]}, sliding, weight[3]);
}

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

Shape output_of(const seam::Window& w) { return {w.batch, w.out_height, w.out_width, w.filters}; }

double flops_of(const seam::Window& w) {
  return 2.0 * static_cast<double>(output_of(w).elements()) *
         static_cast<double>(w.kernel_height * w.kernel_width * w.channels);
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

seam::BatchNorm describe(const Normalization& norm) {
  const char* op = "batch_norm";
  const Tensor& x = norm.x;
  require(x.rank() >= 2 && norm.weight.shape() == Shape{x.shape()[-1]}, op, "the input ", x.shape(),
          " must end in the ", norm.weight.size(), " channels that the weights expect. Images are (N, H, W, C).");
  const int64_t channels = x.shape()[-1];
  require_per_channel(op, "bias", norm.bias, channels);
  require(norm.moments.shape() == Shape{2, channels}, op, "the statistics are ", norm.moments.shape(),
          ", but there are ", channels, " channels.");
  const auto address = [&](const Tensor& tensor) { return input<float>(tensor).address(op, x.device()); };
  return {rows_of(x),
          channels,
          input(x).address(op, x.device()),
          address(norm.moments),
          address(norm.weight),
          address(norm.bias),
          norm.epsilon,
          norm.relu};
}

seam::CrossEntropy describe(const Classification& problem) {
  const char* op = "cross_entropy";
  const auto& [logits, labels, ignore, smoothing] = problem;
  require(logits.rank() >= 2 && logits.size() > 0 && labels.shape() == logits.shape().part(0, logits.rank() - 1), op,
          "the logits are ", logits.shape(), " and the labels ", labels.shape(),
          ", but they must be (N, classes) and (N), and not empty.");
  return {labels.size(),
          logits.shape()[-1],
          input(logits).address(op, logits.device()),
          input<int64_t>(labels).address(op, logits.device()),
          ignore,
          smoothing};
}

}  // namespace

Tensor dense(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu, DType dtype) {
  require(weight.rank() == 2, "dense", "the weights are ", weight.shape(), ", but must be (out, in).");
  const int64_t columns = weight.shape()[0], depth = weight.shape()[1];
  require(x.rank() > 0 && x.shape()[-1] == depth, "dense", "the input ", x.shape(), " must end in the ", depth,
          " features that the weights ", weight.shape(), " expect.");
  require_per_channel("dense", "bias", bias, columns);
  Shape shape = x.shape();
  shape[-1] = columns;
  Tensor y = Tensor::empty(shape, dtype, x.device());
  const seam::Epilogue epilogue{.bias = optional_input<float>(bias).address("dense", x.device()), .relu = relu};
  launch("dense", y, 2.0 * static_cast<double>(y.size()) * static_cast<double>(depth), &Kernels::matmul,
         seam::Matmul{1, rows_of(x), depth, columns, false, true, true}, input(x), input(weight), epilogue, output(y));
  return y;
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu, Tensor* moments) {
  const seam::Window window = convolution(x.shape(), weight.shape(), sliding);
  require_per_channel("conv2d", "bias", bias, window.filters);
  Tensor y = Tensor::empty(output_of(window), product_dtype(x.device()), x.device());
  seam::Epilogue epilogue{.bias = optional_input<float>(bias).address("conv2d", x.device()), .relu = relu};
  if (moments != nullptr) {
    *moments = floats_beside(x, {2, window.filters});
    epilogue.moments = output<float>(*moments).address("conv2d", x.device());
  }
  launch("conv2d", y, flops_of(window), &Kernels::convolve, window, input(x), input(weight), epilogue, output(y));
  return y;
}

Tensor conv2d_input_gradient(const Tensor& dy, const Tensor& weight, const Shape& x_shape, Sliding sliding,
                             Tensor sum) {
  const seam::Window window = convolution(x_shape, weight.shape(), sliding);
  const bool add = sum.defined();
  if (!sum.unique()) sum = add ? sum.clone() : like(dy, x_shape);
  launch("conv2d_input_gradient", sum, flops_of(window), &Kernels::convolve_input_gradient, window, input(dy),
         input(weight), add, add ? updated(sum) : output(sum));
  return sum;
}

Tensor conv2d_weight_gradient(const Tensor& x, const Tensor& dy, const Shape& weight, Sliding sliding) {
  const seam::Window window = convolution(x.shape(), weight, sliding);
  Tensor result = floats_beside(x, weight);
  launch("conv2d_weight_gradient", result, flops_of(window), &Kernels::convolve_weight_gradient, window, input(x),
         input(dy), output<float>(result));
  return result;
}

Shape transposed_output(const Shape& x, const Shape& weight, Sliding sliding, Extent extra) {
  const char* op = "conv_transpose2d";
  const auto [stride, padding] = sliding;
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

Tensor channel_moments(const Tensor& x) {
  require(x.rank() >= 2 && x.size() > 0, "batch_norm", "the input is ", x.shape(),
          ", but must be (N, ..., C), with no size 0.");
  Tensor moments = floats_beside(x, {2, x.shape()[-1]});
  launch("moments", moments, 0, &Kernels::moments, rows_of(x), x.shape()[-1], input(x), output<float>(moments));
  return moments;
}

void follow_moments(const Tensor& moments, int64_t count, float momentum, const RunningStatistics& running) {
  const auto& [mean, variance, batches] = running;
  // One value per channel, as from a last batch of one small image, says nothing about the variance.
  const double unbiased = count > 1 ? static_cast<double>(count) / static_cast<double>(count - 1) : 0;
  const seam::Following shares{1 - momentum, momentum, count > 1 ? 1 - momentum : 1,
                               static_cast<float>(momentum * unbiased), batches.mutable_data<int64_t>()};
  for (const Tensor* statistic : {&mean, &variance})
    require_per_channel("batch_norm", "running statistic", *statistic, moments.shape()[1]);
  launch("follow_moments", mean, 0, &Kernels::follow_moments, shares, mean.size(), input<float>(moments),
         output<float>(mean), output<float>(variance));
}

Tensor batch_norm(const Normalization& norm, const Tensor& residual, Tensor* mask) {
  const seam::BatchNorm described = describe(norm);
  require_residual(residual, norm.x);
  Tensor y = like(norm.x, norm.x.shape());
  const Tensor addend = residual.defined() && is_float(residual.dtype()) ? residual.to(y.dtype()) : residual;
  require(!addend.defined() || addend.dtype() == y.dtype(), "batch_norm", "the residual holds ", addend.dtype(),
          ", not floats.");
  Tensor bits;
  if (mask != nullptr)
    bits = *mask = Tensor::empty({described.rows, seam::mask_bytes(described.channels)}, DType::uint8, y.device());
  launch("batch_norm", y, 0, &Kernels::batch_norm, described, optional_input(addend), output(y), output<uint8_t>(bits));
  return y;
}

Tensor conv2d_normalized(const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu,
                         const Normalization& norm, const Tensor& residual) {
  const auto of = [&](const Tensor& y) {
    return Normalization{y, norm.moments, norm.weight, norm.bias, norm.epsilon, norm.relu};
  };
  const Tensor& x = norm.x;
  if (x.device() != Device::cpu()) return batch_norm(of(conv2d(x, weight, bias, sliding, relu, nullptr)), residual);
  const seam::Window window = convolution(x.shape(), weight.shape(), sliding);
  require_per_channel("conv2d", "bias", bias, window.filters);
  Tensor y = floats_beside(x, output_of(window));
  require_residual(residual, y);
  const seam::BatchNorm described = describe(of(y));
  const seam::Epilogue epilogue{.bias = optional_input<float>(bias).address("conv2d", x.device()),
                                .relu = relu,
                                .norm = &described,
                                .residual = optional_input<float>(residual).address("batch_norm", x.device())};
  launch("conv2d", y, flops_of(window), &Kernels::convolve, window, input(x), input(weight), epilogue, output(y));
  return y;
}

NormalizationGradients batch_norm_gradients(const Normalization& norm, NormalizationNeeds needs, const Tensor& mask,
                                            Tensor dy) {
  const seam::BatchNorm described = describe(norm);
  if (!dy.unique()) dy = dy.clone();
  Tensor dx;
  if (needs.x) dx = needs.residual ? like(dy, dy.shape()) : dy;
  const auto sums = dy.size() > 0 ? Tensor::empty : Tensor::zeros;
  Tensor dweight = sums({described.channels}, DType::float32, dy.device());
  Tensor dbias = sums({described.channels}, DType::float32, dy.device());
  launch("batch_norm_gradient", dy, 0, &Kernels::batch_norm_gradient, described, needs.batch_moments,
         optional_input<uint8_t>(mask), output(dy), output<float>(dweight), output<float>(dbias), output(dx));
  return {std::move(dx), std::move(dweight), std::move(dbias), needs.residual ? std::move(dy) : Tensor()};
}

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

Tensor cross_entropy(const Classification& problem, Tensor& totals) {
  const seam::CrossEntropy described = describe(problem);
  for (int64_t row = 0; problem.labels.device() == Device::cpu() && row < described.rows; ++row) {
    const int64_t label = described.labels[row];
    require(label == problem.ignore || (0 <= label && label < described.classes), "cross_entropy", "label ", row,
            " is ", label, ", but the logits ", problem.logits.shape(), " have the classes 0 to ",
            described.classes - 1, ".");
  }
  Tensor loss = floats_beside(problem.logits, {});
  totals = floats_beside(loss, {described.rows + 1});
  launch("cross_entropy", loss, 0, &Kernels::cross_entropy, described, output<float>(loss), output<float>(totals));
  return loss;
}

Tensor cross_entropy_gradient(const Classification& problem, const Tensor& totals, const Tensor& dloss) {
  Tensor result = like(problem.logits, problem.logits.shape());
  launch("cross_entropy_gradient", result, 0, &Kernels::cross_entropy_gradient, describe(problem), input<float>(totals),
         input<float>(dloss), output(result));
  return result;
}

Tensor normalize_pixels(const Tensor& pixels, const std::vector<float>& mean, const std::vector<float>& deviation) {
  const int64_t channels = pixels.shape()[-1];
  require(std::ssize(mean) == channels && std::ssize(deviation) == channels, "normalize", "the pixels ", pixels.shape(),
          " need ", channels, " means and deviations, not ", mean.size(), " and ", deviation.size(), ".");
  std::vector<float> line(2 * channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    line[channel] = 1 / (255 * deviation[channel]);
    line[channels + channel] = -mean[channel] / deviation[channel];
  }
  Tensor result = floats_beside(pixels, pixels.shape());
  launch("normalize", result, 0, &Kernels::scale_pixels, pixels.size(), channels, input<uint8_t>(pixels),
         input<float>(Tensor::from({2, channels}, line).to(pixels.device())), output<float>(result));
  return result;
}

Tensor unscale(Tensor gradient, const Tensor& scale, Tensor& finite) {
  if (!gradient.unique()) gradient = gradient.clone();
  launch("unscale", gradient, 0, &Kernels::unscale, gradient.size(), input<float>(scale), output<float>(gradient),
         output<float>(finite));
  return gradient;
}

void sgd_update(const SgdStep& step, const Tensor& gradient, Tensor& velocity, Tensor& weights) {
  const seam::Sgd rates{{&step.rate.base, step.rate.scale},
                        static_cast<float>(step.momentum),
                        static_cast<float>(step.weight_decay),
                        step.nesterov,
                        optional_input<float>(step.proceed).address("sgd", weights.device())};
  launch("sgd", weights, 0, &Kernels::sgd, rates, weights.size(), input<float>(gradient), updated<float>(velocity),
         updated<float>(weights));
}

void adam_update(const AdamStep& step, const Tensor& gradient, Tensor& mean, Tensor& square, Tensor& weights) {
  if (weights.size() == 0) return;
  const Device device = weights.device();
  step.count = step.count.defined() ? step.count.to(device) : Tensor::zeros({}, DType::int64, device);
  const seam::Adam rates{.rate = {&step.rate.base, step.rate.scale},
                         .beta1 = step.beta1,
                         .beta2 = step.beta2,
                         .decoupled_decay = step.decoupled ? step.weight_decay : 0,
                         .epsilon = static_cast<float>(step.epsilon),
                         .weight_decay = static_cast<float>(step.decoupled ? 0 : step.weight_decay),
                         .proceed = optional_input<float>(step.proceed).address("adam", device),
                         .steps = updated<int64_t>(step.count).address("adam", device)};
  launch("adam", weights, 0, &Kernels::adam, rates, weights.size(), input<float>(gradient), updated<float>(mean),
         updated<float>(square), updated<float>(weights));
}

}  // namespace spool::detail

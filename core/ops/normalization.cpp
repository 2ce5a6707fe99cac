// The shape rules of batch and layer normalisation.
#include <spool/core/math.hpp>
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

seam::BatchNorm describe(Launch& call, const Normalization& norm) {
  const char* op = "batch_norm";
  const Tensor& x = norm.x;
  require(x.rank() >= 2 && norm.weight.shape() == Shape{x.shape()[-1]}, op, "the input ", x.shape(),
          " must end in the ", norm.weight.size(), " channels that the weights expect. Images are (N, H, W, C).");
  const int64_t channels = x.shape()[-1];
  require_per_channel(op, "bias", norm.bias, channels);
  require(norm.moments.shape() == Shape{2, channels}, op, "the statistics are ", norm.moments.shape(),
          ", but there are ", channels, " channels.");
  const auto address = [&](const Tensor& tensor) { return call.address(input<float>(tensor)); };
  return {rows_of(x),           channels,           call.address(input(x)), address(norm.moments),
          address(norm.weight), address(norm.bias), norm.epsilon,           norm.activation};
}

Tensor residual_for(const Tensor& residual, const Tensor& x) {
  if (!residual.defined()) return {};
  require(residual.shape() == x.shape(), "batch_norm", "the residual ", residual.shape(),
          " must have the shape of the input ", x.shape(), ".");
  require(is_float(residual.dtype()), "batch_norm", "the residual holds ", residual.dtype(), ", not floats.");
  return residual.to(x.dtype());
}

Tensor channel_moments(const Tensor& x) {
  require(x.rank() >= 2 && x.shape()[-1] > 0, "batch_norm", "the input is ", x.shape(), ", but must be (N, ..., C).");
  if (x.size() == 0) return Tensor::zeros({2, x.shape()[-1]}, DType::float32, x.device());
  Tensor moments = floats_beside(x, {2, x.shape()[-1]});
  launch("moments", moments, 0, &Kernels::moments, rows_of(x), x.shape()[-1], input(x), output<float>(moments));
  return moments;
}

void follow_moments(const Tensor& moments, int64_t count, float momentum, const RunningStatistics& running) {
  const auto& [mean, variance, batches] = running;
  if (count == 0) momentum = 0;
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
  Launch call("batch_norm", norm.x);
  const seam::BatchNorm described = describe(call, norm);
  Tensor y = like(norm.x, norm.x.shape());
  const Tensor addend = residual_for(residual, y);
  Tensor bits;
  if (mask != nullptr)
    bits = *mask = Tensor::empty({described.rows, seam::mask_bytes(described.channels)}, DType::uint8, y.device());
  call.run(0, &Kernels::batch_norm, described, optional_input(addend), output(y), output<uint8_t>(bits));
  return y;
}

NormalizationGradients batch_norm_gradients(const Normalization& norm, NormalizationNeeds needs, const Tensor& mask,
                                            Tensor dy) {
  Launch call("batch_norm_gradient", norm.x);
  const seam::BatchNorm described = describe(call, norm);
  if (!dy.unique()) dy = dy.clone();
  Tensor dx;
  if (needs.x) dx = needs.residual ? like(dy, dy.shape()) : dy;
  const auto sums = dy.size() > 0 ? Tensor::empty : Tensor::zeros;
  Tensor dweight = sums({described.channels}, DType::float32, dy.device());
  Tensor dbias = sums({described.channels}, DType::float32, dy.device());
  call.run(0, &Kernels::batch_norm_gradient, described, needs.batch_moments, optional_input<uint8_t>(mask), output(dy),
           output<float>(dweight), output<float>(dbias), output(dx));
  return {std::move(dx), std::move(dweight), std::move(dbias), needs.residual ? std::move(dy) : Tensor()};
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon, Tensor& statistics) {
  require(x.rank() > 0 && x.shape()[-1] > 0 && weight.shape() == Shape{x.shape()[-1]} &&
              (!bias.defined() || bias.shape() == weight.shape()),
          "layer_norm", "the input ", x.shape(), " must end in the size of the weights ", weight.shape(),
          " and the bias ", bias.shape(), ".");
  Tensor y = like(x, x.shape());
  statistics = floats_beside(x, {rows_of(x), 2});
  Launch call("layer_norm", y);
  call.run(0, &Kernels::layer_norm,
           seam::LayerNorm{rows_of(x), weight.size(), call.address(input(x)), call.address(input<float>(weight)),
                           epsilon, bias.defined()},
           optional_input<float>(bias), output(y), output<float>(statistics));
  return y;
}

NormalizationGradients layer_norm_gradients(const Tensor& x, const Tensor& weight, const Tensor& statistics,
                                            const Tensor& dy, bool centred) {
  Tensor dx = like(x, x.shape());
  Tensor both = (x.size() > 0 ? Tensor::empty : Tensor::zeros)({2 * weight.size()}, DType::float32, x.device());
  Launch call("layer_norm_gradient", dx);
  call.run(0, &Kernels::layer_norm_gradient,
           seam::LayerNorm{rows_of(x), weight.size(), call.address(input(x)), call.address(input<float>(weight)), 0,
                           centred},
           input<float>(statistics), input(dy), output<float>(both), output(dx));
  return {std::move(dx), slice(both, 0, 0, weight.size()), slice(both, 0, weight.size(), both.size()), {}};
}

}  // namespace spool::detail

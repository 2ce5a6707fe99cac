// The differentiable normalisations. What is fused into batch norm (a residual, an activation, the statistics of a
// convolution's output) saves a pass over memory each.
#pragma once

#include <spool/autograd/convolution_ops.hpp>

namespace spool {

struct LayerNormOptions {
  float epsilon = 1e-5F;
};

namespace detail {

/// Without a bias, the rows are not centred.
inline Variable normalize_rows(const Variable& x, const Variable& weight, const Variable& bias, float epsilon) {
  const bool centred = bias.defined();
  return record_outputs(
      {centred ? "layer_norm" : "rms_norm", {{"epsilon", epsilon}}}, {x, weight, bias},
      Keep::input(0) | Keep::input(1) | Keep::output(1),
      [=](const Tensors& in) {
        Tensors out(2);
        out[0] =
            layer_norm(in[0], in[1].to(DType::float32), centred ? in[2].to(DType::float32) : Tensor(), epsilon, out[1]);
        return out;
      },
      [=](Backward& op) {
        auto gradients =
            layer_norm_gradients(op.input(0), op.input(1).to(DType::float32), op.output(1), op.gradient(), centred);
        op.add(0, std::move(gradients.x));
        op.add(1, std::move(gradients.weight));
        op.add(2, std::move(gradients.bias));
      })[0];
}

}  // namespace detail

/// Divides each row of (..., C) by the root of its mean square, then scales it by `weight`, which is (C).
inline Variable rms_norm(const Variable& x, const Variable& weight, LayerNormOptions options = {}) {
  return detail::normalize_rows(x, weight, {}, options.epsilon);
}

/// Normalises each row of (..., C) by its own mean and variance, then scales and shifts it by `weight` and `bias`, each
/// (C).
inline Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                           LayerNormOptions options = {}) {
  detail::require(bias.defined(), "layer_norm", "it needs a bias, which may be zeros.");
  return detail::normalize_rows(x, weight, bias, options.epsilon);
}

/// The same for each group of neighbouring channels of each sample of (N, ..., C).
inline Variable group_norm(const Variable& x, int64_t groups, const Variable& weight, const Variable& bias,
                           LayerNormOptions options = {}) {
  const Shape shape = x.shape();
  detail::require(shape.rank() >= 2 && groups > 0 && shape[-1] % groups == 0 && weight.shape() == Shape{shape[-1]} &&
                      bias.shape() == weight.shape(),
                  "group_norm", "the input ", shape, " must end in the size of the weights ", weight.shape(),
                  " and the bias ", bias.shape(), ", which must be a multiple of the ", groups, " groups.");
  const Shape by_group{shape[0], groups, shape[-1] / groups};
  const auto group_mean = [&](const Variable& rows) {  // (N, pixels, C) -> (N, 1, C)
    const Variable means = mean(reshape(mean(rows, 1), by_group), -1, {.keep_axis = true});
    return reshape(broadcast_to(means, by_group), {shape[0], 1, shape[-1]});
  };
  const Variable rows = reshape(x, {shape[0], shape.part(1, shape.rank() - 1).elements(), shape[-1]});
  const Variable centred = rows - group_mean(rows);
  return reshape(centred * (weight / sqrt(group_mean(square(centred)) + options.epsilon)) + bias, shape);
}

struct NormalizationOptions {
  float epsilon = 1e-5F;
  Variable residual = {};  // added before the activation
  Activation activation = Activation::none;
};

namespace detail {

/// Normalises by `moments`, a (2, C) of means and variances. If they are x's own, the gradient accounts for that.
inline Variable normalize(const Variable& x, const Tensor& moments, bool own, const Variable& weight,
                          const Variable& bias, const NormalizationOptions& options) {
  const std::vector<Variable> inputs{x, moments, weight, bias, options.residual};
  // The backward pass computes the activation's input again from x. After a residual it cannot: a ReLU then keeps a
  // mask, and another activation is an op of its own.
  const bool apart = options.residual.defined() && !is_fused(options.activation);
  const Activation activation = apart ? Activation::none : options.activation;
  const bool masked = activation == Activation::relu && options.residual.defined() &&
                      std::any_of(inputs.begin(), inputs.end(), Tape::tracks);
  const Variable y = record_outputs(
      {"batch_norm",
       {{"epsilon", options.epsilon}, {"activation", static_cast<int>(activation)}, {"own_moments", own}}},
      inputs, Keep::input(0) | Keep::input(1) | Keep::input(2) | Keep::input(3) | Keep::output(1),
      [activation, masked, epsilon = options.epsilon](const Tensors& in) {
        Tensors out(masked ? 2 : 1);
        out[0] = batch_norm({in[0], in[1], in[2], in[3], epsilon, activation}, in[4], masked ? &out[1] : nullptr);
        return out;
      },
      [=, epsilon = options.epsilon](Backward& op) {
        auto gradients = batch_norm_gradients({op.input(0), op.input(1), op.input(2), op.input(3), epsilon, activation},
                                              {.batch_moments = own, .x = op.wanted(0), .residual = op.wanted(4)},
                                              masked ? op.output(1) : Tensor(), op.take_gradient());
        op.add(0, std::move(gradients.x));
        op.add(2, std::move(gradients.weight));
        op.add(3, std::move(gradients.bias));
        op.add(4, std::move(gradients.residual));
      })[0];
  return apart ? activate(y, options.activation) : y;
}

inline Tensor as_moments(const Tensor& mean, const Tensor& variance) {
  return concatenate({mean.reshape({1, -1}), variance.reshape({1, -1})}, 0);
}

/// `convolution`, then `normalize` by fixed moments, with no tensor between them; in float32, with the same bits. It
/// has no gradient, and the first activation must be a fused one.
inline Variable normalized_convolution(const Variable& x, const Variable& kernel, const Variable& offset,
                                       ConvolutionOptions first, const Tensor& moments, const Variable& weight,
                                       const Variable& bias, const NormalizationOptions& second) {
  const Variable padded = even_padding(x, first);
  const Sliding sliding{first.stride, first.padding, first.dilation, first.groups};
  const bool first_relu = first.activation == Activation::relu;
  return record(
      {"conv2d_batch_norm",
       {{"stride", first.stride},
        {"padding", first.padding},
        {"dilation", first.dilation},
        {"groups", first.groups},
        {"first_relu", first_relu},
        {"epsilon", second.epsilon},
        {"activation", static_cast<int>(second.activation)}}},
      {padded, kernel, offset, moments, weight, bias, second.residual}, Keep::nothing,
      [=, epsilon = second.epsilon, activation = second.activation](const Tensors& in) {
        return conv2d_normalized(in[1], in[2], sliding, first_relu, {in[0], in[3], in[4], in[5], epsilon, activation},
                                 in[6]);
      },
      [](Backward&) { fail("conv2d_batch_norm", "it has no gradient."); });
}

}  // namespace detail

/// Normalises each channel of (N, ..., C) by the batch's mean and variance, then scales and shifts it.
inline Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                           const NormalizationOptions& options = {}) {
  return detail::normalize(x, detail::channel_moments(x.value()), true, weight, bias, options);
}

/// The same by a given mean and variance, each (C).
inline Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias, const Tensor& mean,
                           const Tensor& variance, const NormalizationOptions& options = {}) {
  return detail::normalize(x, detail::as_moments(mean, variance), false, weight, bias, options);
}

}  // namespace spool

// The differentiable ops behind layers. Images are (N, H, W, C). A bias or a residual may be left out as {}.
// What is fused here (a bias, a residual, a ReLU, batch statistics) saves a pass over memory.
#pragma once

#include <spool/autograd/ops.hpp>
#include <spool/core/layer_math.hpp>
#include <spool/core/random.hpp>

namespace spool {

enum class Activation { none, relu };

namespace detail {

/// Takes the gradient of an op that ends in `activation`, and carries it through that.
inline Tensor gradient_before(Activation activation, Backward& op) {
  return activation == Activation::relu ? map(Function::relu_gradient, op.take_gradient(), op.output())
                                        : op.take_gradient();
}

}  // namespace detail

/// x weight^T + bias: (..., in), (out, in), (out) -> (..., out).
inline Variable dense(const Variable& x, const Variable& weight, const Variable& bias = {},
                      Activation activation = Activation::none) {
  const bool relu = activation == Activation::relu;
  return record(
      {"dense", {{"relu", relu}}}, {x, weight, bias},
      Keep::input(0, Tape::tracks(weight)) | Keep::input(1) | Keep::output(0, relu),
      [=](const Tensors& in) {
        return detail::dense(in[0], in[1], in[2], relu, detail::product_dtype(in[0].device()));
      },
      [=](Backward& op) {
        const Tensor g = detail::gradient_before(activation, op).reshape({-1, op.shape(1)[0]});
        if (op.wanted(0)) op.add(0, detail::product(g, op.input(1), {}, op.dtype(0)).reshape(op.shape(0)));
        if (op.wanted(1))
          op.add(1, detail::product(g, op.input(0).reshape({-1, op.shape(1)[1]}), {.transpose_a = true}, op.dtype(1)));
        if (op.wanted(2)) op.add(2, sum(g, 0));
      });
}

struct ConvolutionOptions {
  Extent stride = 1, padding = 0;
  Activation activation = Activation::none;
};

namespace detail {

/// The convolution and, if `measure`, its output's channel moments, through which no gradient flows.
inline std::vector<Variable> convolution(const Variable& x, const Variable& weight, const Variable& bias,
                                         ConvolutionOptions options, bool measure) {
  const Sliding sliding{options.stride, options.padding};
  const bool relu = options.activation == Activation::relu;
  return record_outputs(
      {"conv2d", {{"stride", options.stride}, {"padding", options.padding}, {"relu", relu}}}, {x, weight, bias},
      Keep::input(0, Tape::tracks(weight)) | Keep::input(1) | Keep::output(0, relu),
      [=](const Tensors& in) {
        Tensors out(measure ? 2 : 1);
        out[0] = conv2d(in[0], in[1], in[2], sliding, relu, measure ? &out[1] : nullptr);
        return out;
      },
      [=](Backward& op) {
        const Tensor g = gradient_before(options.activation, op);
        if (op.wanted(2)) op.add(2, sum_to(g, op.shape(2)));
        if (op.wanted(0)) op.add(0, conv2d_input_gradient(g, op.input(1), op.shape(0), sliding, op.take_sum(0)));
        // Last, since a GPU runs it beside the next rule.
        if (op.wanted(1)) op.add(1, conv2d_weight_gradient(op.input(0), g, op.shape(1), sliding));
      });
}

}  // namespace detail

/// (N, H, W, in), (KH, KW, in, out), (out) -> (N, H', W', out).
inline Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                       ConvolutionOptions options = {}) {
  return detail::convolution(x, weight, bias, options, false)[0];
}

struct TransposedConvolutionOptions {
  Extent stride = 1, padding = 0;
  Extent output_padding = 0;  // more rows and columns at the end; fewer than the stride
};

/// The convolution's input gradient, as a layer that enlarges: (N, H, W, in), (KH, KW, out, in), (out) -> (N, H', W',
/// out), where H' = (H - 1) * stride - 2 * padding + KH + output_padding.
inline Variable conv_transpose2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                                 TransposedConvolutionOptions options = {}) {
  const detail::Sliding sliding{options.stride, options.padding};
  const Shape shape = detail::transposed_output(x.shape(), weight.shape(), sliding, options.output_padding);
  if (bias.defined())
    detail::require(bias.shape() == Shape{shape[3]}, "conv_transpose2d", "the bias is ", bias.shape(),
                    ", but there are ", shape[3], " channels.");
  const Variable y = record(
      {"conv_transpose2d",
       {{"stride", options.stride}, {"padding", options.padding}, {"output_padding", options.output_padding}}},
      {x, weight}, Keep::inputs,
      [=](const Tensors& in) {
        return detail::conv2d_input_gradient(in[0].to(detail::product_dtype(in[0].device())), in[1], shape, sliding,
                                             {});
      },
      [=](Backward& op) {
        if (op.wanted(0)) op.add(0, detail::conv2d(op.gradient(), op.input(1), {}, sliding, false, nullptr));
        if (op.wanted(1)) op.add(1, detail::conv2d_weight_gradient(op.gradient(), op.input(0), op.shape(1), sliding));
      });
  return bias.defined() ? y + bias : y;
}

struct LayerNormOptions {
  float epsilon = 1e-5F;
};

/// Normalises each row of (..., C) by its own mean and variance, then scales and shifts it by `weight` and `bias`, each
/// (C).
inline Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                           LayerNormOptions options = {}) {
  detail::require(x.shape().rank() > 0 && weight.shape() == Shape{x.shape()[-1]} && bias.shape() == weight.shape(),
                  "layer_norm", "the input ", x.shape(), " must end in the size of the weights ", weight.shape(),
                  " and the bias ", bias.shape(), ".");
  const Variable centred = x - mean(x, -1, {.keep_axis = true});
  return centred / sqrt(mean(square(centred), -1, {.keep_axis = true}) + options.epsilon) * weight + bias;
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
  // Without a residual, the backward pass tells from x where the ReLU was open.
  const bool relu = options.activation == Activation::relu;
  const bool masked = relu && options.residual.defined() && std::any_of(inputs.begin(), inputs.end(), Tape::tracks);
  return record_outputs(
      {"batch_norm", {{"epsilon", options.epsilon}, {"relu", relu}, {"own_moments", own}}}, inputs,
      Keep::input(0) | Keep::input(1) | Keep::input(2) | Keep::input(3) | Keep::output(1),
      [relu, masked, epsilon = options.epsilon](const Tensors& in) {
        Tensors out(masked ? 2 : 1);
        out[0] = batch_norm({in[0], in[1], in[2], in[3], epsilon, relu}, in[4], masked ? &out[1] : nullptr);
        return out;
      },
      [=, epsilon = options.epsilon](Backward& op) {
        auto gradients = batch_norm_gradients({op.input(0), op.input(1), op.input(2), op.input(3), epsilon, relu},
                                              {.batch_moments = own, .x = op.wanted(0), .residual = op.wanted(4)},
                                              masked ? op.output(1) : Tensor(), op.take_gradient());
        op.add(0, std::move(gradients.x));
        op.add(2, std::move(gradients.weight));
        op.add(3, std::move(gradients.bias));
        op.add(4, std::move(gradients.residual));
      })[0];
}

inline Tensor as_moments(const Tensor& mean, const Tensor& variance) {
  return concatenate({mean.reshape({1, -1}), variance.reshape({1, -1})}, 0);
}

/// `convolution`, then `normalize` by fixed moments, with no tensor between them; in float32, with the same bits. It
/// has no gradient.
inline Variable normalized_convolution(const Variable& x, const Variable& kernel, const Variable& offset,
                                       ConvolutionOptions first, const Tensor& moments, const Variable& weight,
                                       const Variable& bias, const NormalizationOptions& second) {
  const bool first_relu = first.activation == Activation::relu, relu = second.activation == Activation::relu;
  return record(
      {"conv2d_batch_norm",
       {{"stride", first.stride},
        {"padding", first.padding},
        {"first_relu", first_relu},
        {"epsilon", second.epsilon},
        {"relu", relu}}},
      {x, kernel, offset, moments, weight, bias, second.residual}, Keep::nothing,
      [=, epsilon = second.epsilon](const Tensors& in) {
        return conv2d_normalized(in[1], in[2], {first.stride, first.padding}, first_relu,
                                 {in[0], in[3], in[4], in[5], epsilon, relu}, in[6]);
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

struct PoolOptions {
  Extent kernel = 2;
  Extent stride = kernel, padding = 0;
};

inline Variable max_pool(const Variable& x, PoolOptions options = {}) {
  const detail::Sliding sliding{options.stride, options.padding};
  return record_outputs(
      {"max_pool", {{"kernel", options.kernel}, {"stride", options.stride}, {"padding", options.padding}}}, {x},
      Keep::output(1),
      [=, tracked = Tape::tracks(x)](const Tensors& in) {
        Tensors out(tracked ? 2 : 1);
        out[0] = detail::max_pool(in[0], options.kernel, sliding, tracked ? &out[1] : nullptr);
        return out;
      },
      [=](Backward& op) {
        op.add(0, detail::max_pool_gradient(op.gradient(), op.output(1), op.shape(0), options.kernel, sliding));
      })[0];
}

/// Padding counts as zeros in the average.
inline Variable average_pool(const Variable& x, PoolOptions options = {}) {
  const detail::Sliding sliding{options.stride, options.padding};
  return record(
      {"average_pool", {{"kernel", options.kernel}, {"stride", options.stride}, {"padding", options.padding}}}, {x},
      Keep::nothing, [=](const Tensors& in) { return detail::average_pool(in[0], options.kernel, sliding); },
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

/// Zeroes each element with the given probability, and scales the others up to keep the mean.
inline Variable dropout(const Variable& x, float probability) {
  detail::require(0 <= probability && probability <= 1, "dropout", "the probability must be from 0 to 1, not ",
                  probability, ".");
  if (probability == 0) return x;
  const auto thin = [probability,
                     key = detail::next_worker_key()](const Tensor& values) {  // the mask follows from the key
    Tensor stays =
        detail::map(detail::Function::at_least, uniform(values.shape(), 0, 1, key, values.device()), probability);
    return (std::move(stays) * (probability < 1 ? 1 / (1 - probability) : 0) * values).to(values.dtype());
  };
  return record(
      {"dropout", {{"probability", probability}}}, {x}, Keep::nothing, [=](const Tensors& in) { return thin(in[0]); },
      [=](Backward& op) { op.add(0, thin(op.gradient())); });
}

}  // namespace spool

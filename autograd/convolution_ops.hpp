// The differentiable convolutions. Images are (N, H, W, C), and a bias may be left out as {}.
#pragma once

#include <spool/autograd/ops.hpp>
#include <spool/core/layer_math.hpp>

namespace spool {

struct ConvolutionOptions {
  Extent stride = 1, padding = 0;
  Activation activation = Activation::none;
  Extent dilation = 1;
  int64_t groups = 1;                        // each group of outputs sees only its own group of inputs
  std::optional<Extent> padding_after = {};  // at the bottom and the right, if it differs from `padding`
};

namespace detail {

/// Pads x with what one side has more than the other, and leaves the rest in `options`.
inline Variable even_padding(Variable x, ConvolutionOptions& options) {
  const Extent before = options.padding, after = options.padding_after.value_or(before);
  const Extent both{std::min(before.height, after.height), std::min(before.width, after.width)};
  if (before.height != after.height) x = pad(x, 1, before.height - both.height, after.height - both.height);
  if (before.width != after.width) x = pad(x, 2, before.width - both.width, after.width - both.width);
  options.padding = both;
  return x;
}

inline bool is_fused(Activation activation) { return activation == Activation::none || activation == Activation::relu; }

/// The convolution and, if `measure`, its output's channel moments, through which no gradient flows.
inline std::vector<Variable> convolution(const Variable& x, const Variable& weight, const Variable& bias,
                                         ConvolutionOptions options, bool measure) {
  const Variable padded = even_padding(x, options);
  const Sliding sliding{options.stride, options.padding, options.dilation, options.groups};
  const bool relu = options.activation == Activation::relu;
  std::vector<Variable> results = record_outputs(
      {"conv2d",
       {{"stride", options.stride},
        {"padding", options.padding},
        {"dilation", options.dilation},
        {"groups", options.groups},
        {"relu", relu}}},
      {padded, weight, bias}, Keep::input(0, Tape::tracks(weight)) | Keep::input(1) | Keep::output(0, relu),
      [=](const Tensors& in) {
        Tensors out(measure ? 2 : 1);
        out[0] = conv2d(in[0], in[1], in[2], sliding, relu, measure ? &out[1] : nullptr);
        return out;
      },
      [=](Backward& op) {
        const Tensor g = gradient_before(relu, op);
        if (op.wanted(2)) op.add(2, sum_to(g, op.shape(2)));
        if (op.wanted(0)) op.add(0, conv2d_input_gradient(g, op.input(1), op.shape(0), sliding, op.take_sum(0)));
        // Last, since a GPU runs it beside the next rule.
        if (op.wanted(1)) op.add(1, conv2d_weight_gradient(op.input(0), g, op.shape(1), sliding));
      });
  if (is_fused(options.activation)) return results;
  results[0] = activate(results[0], options.activation);
  if (measure) results[1] = channel_moments(results[0].value());
  return results;
}

}  // namespace detail

/// (N, H, W, in), (KH, KW, in / groups, out), (out) -> (N, H', W', out).
inline Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                       ConvolutionOptions options = {}) {
  return detail::convolution(x, weight, bias, options, false)[0];
}

struct Convolution1dOptions {
  int64_t stride = 1, padding = 0;
  Activation activation = Activation::none;
  int64_t dilation = 1, groups = 1;
  std::optional<int64_t> padding_after = {};  // 0 makes it causal, if `padding` is dilation * (K - 1)
};

/// (N, T, in), (K, in / groups, out), (out) -> (N, T', out).
inline Variable conv1d(const Variable& x, const Variable& weight, const Variable& bias = {},
                       Convolution1dOptions options = {}) {
  const Shape line = x.shape(), kernel = weight.shape();
  detail::require(line.rank() == 3 && kernel.rank() == 3, "conv1d", "the input is ", line, " and the weights are ",
                  kernel, ", but they must be (N, T, in) and (K, in / groups, out).");
  const Variable y =
      conv2d(reshape(x, {line[0], 1, line[1], line[2]}), reshape(weight, {1, kernel[0], kernel[1], kernel[2]}), bias,
             {.stride = {1, options.stride},
              .padding = {0, options.padding},
              .activation = options.activation,
              .dilation = {1, options.dilation},
              .groups = options.groups,
              .padding_after = Extent{0, options.padding_after.value_or(options.padding)}});
  return reshape(y, {line[0], y.shape()[2], y.shape()[3]});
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

}  // namespace spool

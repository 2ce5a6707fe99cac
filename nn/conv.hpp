// Convolution and pooling layers. Images are (N, H, W, C).
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/module.hpp>

namespace spool::detail {

/// Weights of the shape (kernel..., inputs / groups, outputs).
inline Tensor initial_kernel(const char* layer, Shape shape, int64_t inputs, int64_t outputs, int64_t groups) {
  require(std::min({inputs, outputs, groups, *std::min_element(shape.begin(), shape.end())}) > 0, layer,
          "the channels ", inputs, " and ", outputs, ", the groups and the kernel ", shape, " must be positive.");
  require(inputs % groups == 0 && outputs % groups == 0, layer, "the channels ", inputs, " and ", outputs,
          " must be multiples of the ", groups, " groups.");
  shape.push_back(inputs / groups);
  const int64_t fan = shape.elements();
  shape.push_back(outputs);
  return nn::fan_uniform(shape, fan);
}

}  // namespace spool::detail

namespace spool::nn {

struct Conv2dOptions {
  Extent kernel = 3, stride = 1, padding = 0;
  bool bias = true;
  Activation activation = Activation::none;
  Extent dilation = 1;
  int64_t groups = 1;
  std::optional<Extent> padding_after = {};  // at the bottom and the right, if it differs from `padding`
};

/// (N, H, W, inputs) -> (N, H', W', outputs).
class Conv2d : public Layer {
 public:
  const Parameter weight;  // (KH, KW, inputs / groups, outputs), which `state` turns into PyTorch's layout
  const Parameter bias;    // (outputs)

  Conv2d(int64_t inputs, int64_t outputs, Conv2dOptions options = {})
      : weight(parameter("weight",
                         detail::initial_kernel("Conv2d", {options.kernel.height, options.kernel.width}, inputs,
                                                outputs, options.groups),
                         {3, 2, 0, 1})),
        bias(options.bias ? parameter("bias", fan_uniform({outputs}, weight.shape().part(0, 3).elements()))
                          : Parameter()),
        options_{options.stride,   options.padding, options.activation,
                 options.dilation, options.groups,  options.padding_after} {}
  Conv2d(Module& parent, const std::string& name, int64_t inputs, int64_t outputs, Conv2dOptions options = {})
      : Conv2d(inputs, outputs, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override { return convolve(x, false)[0]; }

  /// Draws the weights anew as torchvision's networks do: normal, by the fan-out, with no bias.
  void init_kaiming() {
    const DeviceScope here(weight.value().device());
    const Shape shape = weight.shape();
    weight.set_value(kaiming_normal(shape, shape[0] * shape[1] * shape[3]));
    if (bias.defined()) bias.set_value(Tensor::zeros(bias.shape()));
  }

 private:
  friend class BatchNorm;

  std::vector<Variable> convolve(const Variable& x, bool measure) const {
    const InLayer here(path());
    return detail::convolution(x, weight, bias, options_, measure);
  }

  ConvolutionOptions options_;
};

struct Conv1dOptions {
  int64_t kernel = 3, stride = 1, padding = 0;
  bool bias = true;
  Activation activation = Activation::none;
  int64_t dilation = 1, groups = 1;
  std::optional<int64_t> padding_after = {};  // 0 makes it causal, if `padding` is dilation * (kernel - 1)
};

/// (N, T, inputs) -> (N, T', outputs).
class Conv1d : public Layer {
 public:
  const Parameter weight, bias;  // (kernel, inputs / groups, outputs), (outputs)

  Conv1d(int64_t inputs, int64_t outputs, Conv1dOptions options = {})
      : weight(parameter("weight", detail::initial_kernel("Conv1d", {options.kernel}, inputs, outputs, options.groups),
                         {2, 1, 0})),
        bias(options.bias ? parameter("bias", fan_uniform({outputs}, weight.shape().part(0, 2).elements()))
                          : Parameter()),
        options_{options.stride,   options.padding, options.activation,
                 options.dilation, options.groups,  options.padding_after} {}
  Conv1d(Module& parent, const std::string& name, int64_t inputs, int64_t outputs, Conv1dOptions options = {})
      : Conv1d(inputs, outputs, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return conv1d(x, weight, bias, options_);
  }

 private:
  Convolution1dOptions options_;
};

struct ConvTranspose2dOptions {
  Extent kernel = 3, stride = 1, padding = 0, output_padding = 0;
  bool bias = true;
};

/// (N, H, W, inputs) -> (N, H', W', outputs), about `stride` times as large.
class ConvTranspose2d : public Layer {
 public:
  const Parameter weight;  // (KH, KW, outputs, inputs), which `state` turns into (inputs, outputs, KH, KW)
  const Parameter bias;    // (outputs)

  ConvTranspose2d(int64_t inputs, int64_t outputs, ConvTranspose2dOptions options = {})
      : weight(parameter("weight",
                         fan_uniform({options.kernel.height, options.kernel.width, outputs, inputs},
                                     options.kernel.height * options.kernel.width * outputs),
                         {3, 2, 0, 1})),
        bias(options.bias ? parameter("bias", fan_uniform({outputs}, weight.shape().part(0, 3).elements()))
                          : Parameter()),
        options_{options.stride, options.padding, options.output_padding} {}
  ConvTranspose2d(Module& parent, const std::string& name, int64_t inputs, int64_t outputs,
                  ConvTranspose2dOptions options = {})
      : ConvTranspose2d(inputs, outputs, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return conv_transpose2d(x, weight, bias, options_);
  }

 private:
  TransposedConvolutionOptions options_;
};

}  // namespace spool::nn

namespace spool::detail {

/// A pooling function as a layer.
template <Variable (*Pool)(const Variable&, PoolOptions)>
class Pooling : public nn::Layer {
 public:
  explicit Pooling(PoolOptions options = {}) : options_(options) {}
  Pooling(Module& parent, const std::string& name, PoolOptions options = {}) : Layer(parent, name), options_(options) {}

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return Pool(x, options_);
  }

 private:
  PoolOptions options_;
};

}  // namespace spool::detail

namespace spool::nn {

using MaxPool = detail::Pooling<max_pool>;
using AveragePool = detail::Pooling<average_pool>;

}  // namespace spool::nn

// Convolution and pooling layers. Images are (N, H, W, C).
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/module.hpp>

namespace spool::nn {

struct Conv2dOptions {
  Extent kernel = 3, stride = 1, padding = 0;
  bool bias = true;
  Activation activation = Activation::none;
};

/// (N, H, W, inputs) -> (N, H', W', outputs).
class Conv2d : public Layer {
 public:
  const Parameter weight;  // (KH, KW, inputs, outputs), which `state` turns into (outputs, inputs, KH, KW)
  const Parameter bias;    // (outputs)

  Conv2d(int64_t inputs, int64_t outputs, Conv2dOptions options = {})
      : weight(parameter("weight",
                         fan_uniform({options.kernel.height, options.kernel.width, inputs, outputs},
                                     options.kernel.height * options.kernel.width * inputs),
                         {3, 2, 0, 1})),
        bias(options.bias ? parameter("bias", fan_uniform({outputs}, weight.shape().part(0, 3).elements()))
                          : Parameter()),
        options_{options.stride, options.padding, options.activation} {
    detail::require(weight.shape().elements() > 0, "Conv2d", "the channels ", inputs, " and ", outputs,
                    " and the kernel ", options.kernel, " must be positive.");
  }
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

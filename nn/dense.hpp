// The fully connected layer, and dropout.
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/module.hpp>

namespace spool::nn {

struct DenseOptions {
  bool bias = true;
  Activation activation = Activation::none;
};

/// (..., inputs) -> (..., outputs). PyTorch's Linear.
class Dense : public Layer {
 public:
  const Parameter weight, bias;  // (outputs, inputs), (outputs)

  Dense(int64_t inputs, int64_t outputs, DenseOptions options = {})
      : weight(parameter("weight", fan_uniform({outputs, inputs}, inputs))),
        bias(options.bias ? parameter("bias", fan_uniform({outputs}, inputs)) : Parameter()),
        activation_(options.activation) {
    detail::require(inputs > 0 && outputs > 0, "Dense", "it needs inputs and outputs, not ", inputs, " and ", outputs,
                    ".");
  }
  Dense(Module& parent, const std::string& name, int64_t inputs, int64_t outputs, DenseOptions options = {})
      : Dense(inputs, outputs, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    Variable y = dense(x, weight, bias, activation_);
    if (tap != nullptr && x.shape().rank() == 2 && activation_ == Activation::none) *tap = {this, x, y};
    return y;
  }

  /// While `tap` is set, it gets each call of this thread that could be a classifier's last.
  struct Call {
    const Dense* layer = nullptr;
    Variable input = {}, output = {};
  };
  static inline thread_local Call* tap = nullptr;

 private:
  Activation activation_;
};

/// `dropout` in training mode; nothing in evaluation.
class Dropout : public Layer {
 public:
  explicit Dropout(float probability = 0.5F) : probability_(probability) {}
  Dropout(Module& parent, const std::string& name, float probability = 0.5F)
      : Layer(parent, name), probability_(probability) {}

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return training() ? dropout(x, probability_) : x;
  }

 private:
  float probability_;
};

}  // namespace spool::nn

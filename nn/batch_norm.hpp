// Batch normalisation, with its running statistics.
#pragma once

#include <spool/nn/conv.hpp>

namespace spool::detail {

/// While it lives, this thread's batch norms keep the mean of their batches' statistics, in place of a running average.
class StatisticsPass {
 public:
  StatisticsPass() { active = this; }
  ~StatisticsPass() { active = nullptr; }
  StatisticsPass(const StatisticsPass&) = delete;
  StatisticsPass& operator=(const StatisticsPass&) = delete;

  void begin_batch(int64_t size) { share_ = static_cast<float>(size) / static_cast<float>(samples_ += size); }
  /// False if all batch norms are frozen.
  bool has_measured() const { return has_measured_; }

  /// The present batch's share in the statistics.
  static float share(float momentum) {
    if (active == nullptr) return momentum;
    active->has_measured_ = true;
    return active->share_;
  }

 private:
  static inline thread_local StatisticsPass* active = nullptr;
  int64_t samples_ = 0;
  float share_ = 1;
  bool has_measured_ = false;
};

}  // namespace spool::detail

namespace spool::nn {

struct BatchNormOptions {
  float momentum = 0.1F;  // the share of each batch in the running statistics
  float epsilon = 1e-5F;
  Activation activation = Activation::none;
};

/// Normalises each channel of (N, ..., C): by the batch's statistics in training, by the running ones in evaluation
/// and when frozen.
class BatchNorm : public Layer {
 public:
  const Parameter weight, bias;

  explicit BatchNorm(int64_t channels, BatchNormOptions options = {})
      : weight(parameter("weight", Tensor::full({channels}, 1))),
        bias(parameter("bias", Tensor::zeros({channels}))),
        mean_(buffer("running_mean", Tensor::zeros({channels}))),
        variance_(buffer("running_var", Tensor::full({channels}, 1))),
        batches_(buffer("num_batches_tracked", Tensor::zeros({}, DType::int64, Device::cpu()))),
        options_(options) {}
  BatchNorm(Module& parent, const std::string& name, int64_t channels, BatchNormOptions options = {})
      : BatchNorm(channels, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override { return normalize(x, {}, {}); }
  /// activation(norm(x) + residual).
  Variable operator()(const Variable& x, const Variable& residual) { return normalize(x, {}, residual); }

  /// activation(norm(conv(x)) + residual). It is faster than the separate calls: the convolution takes the
  /// statistics while its output is in cache, and the rest is one pass. With fixed statistics and no gradient to
  /// take, all of it is folded into the convolution.
  Variable operator()(const Conv2d& conv, const Variable& x, const Variable& residual = {}) {
    const std::initializer_list<Variable> inputs{x, residual, conv.weight, conv.bias, weight, bias};
    if (!measuring() && detail::is_fused(conv.options_.activation) &&
        std::none_of(inputs.begin(), inputs.end(), Tape::tracks))
      return folded(conv, x, residual);
    const std::vector<Variable> convolved = conv.convolve(x, measuring());
    return normalize(convolved[0], measuring() ? convolved[1].value() : Tensor(), residual);
  }

 private:
  bool measuring() const { return training() && !frozen(); }

  Variable folded(const Conv2d& conv, const Variable& x, const Variable& residual) const {
    const InLayer here(conv.path());
    return detail::normalized_convolution(x, conv.weight, conv.bias, conv.options_,
                                          detail::as_moments(mean_, variance_), weight, bias,
                                          {options_.epsilon, residual, options_.activation});
  }
  Variable normalize(const Variable& x, Tensor moments, const Variable& residual) {
    const InLayer here(path());
    const NormalizationOptions options{options_.epsilon, residual, options_.activation};
    if (!measuring()) return batch_norm(x, weight, bias, mean_, variance_, options);
    if (!moments.defined()) moments = detail::channel_moments(x.value());
    Variable y = detail::normalize(x, moments, true, weight, bias, options);
    // Outside the op, so that a replay does not repeat it.
    detail::follow_moments(moments, x.shape().elements() / x.shape()[-1],
                           detail::StatisticsPass::share(options_.momentum), {mean_, variance_, batches_});
    return y;
  }

  Tensor &mean_, &variance_, &batches_;
  BatchNormOptions options_;
};

struct ConvNormOptions {
  Extent kernel = 3, stride = 1;
  int64_t groups = 1;
  Activation activation = Activation::relu;
  Extent dilation = 1;
  float momentum = 0.1F;
};

/// A convolution that is padded to keep the image's size, its batch norm and an activation, all fused. They are named
/// "0" and "1", as in torchvision's Conv2dNormActivation.
class ConvNorm : public Layer {
 public:
  Conv2d conv;
  BatchNorm norm;

  ConvNorm(int64_t inputs, int64_t outputs, ConvNormOptions options = {})
      : conv(*this, "0", inputs, outputs,
             {.kernel = options.kernel,
              .stride = options.stride,
              .padding = {options.dilation.height * (options.kernel.height - 1) / 2,
                          options.dilation.width * (options.kernel.width - 1) / 2},
              .bias = false,
              .dilation = options.dilation,
              .groups = options.groups}),
        norm(*this, "1", outputs, {.momentum = options.momentum, .activation = options.activation}) {}
  ConvNorm(Module& parent, const std::string& name, int64_t inputs, int64_t outputs, ConvNormOptions options = {})
      : ConvNorm(inputs, outputs, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override { return norm(conv, x); }
  /// The residual is added before the activation.
  Variable operator()(const Variable& x, const Variable& residual) { return norm(conv, x, residual); }
};

}  // namespace spool::nn

// Layer normalisation (Ba et al., 2016) and group normalisation (Wu and He, 2018).
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/nn/module.hpp>

namespace spool::nn {

/// Normalises each row of (..., size) by its own mean and variance.
class LayerNorm : public Layer {
 public:
  const Parameter weight, bias;

  explicit LayerNorm(int64_t size, LayerNormOptions options = {})
      : weight(parameter("weight", Tensor::full({size}, 1))),
        bias(parameter("bias", Tensor::zeros({size}))),
        options_(options) {}
  LayerNorm(Module& parent, const std::string& name, int64_t size, LayerNormOptions options = {})
      : LayerNorm(size, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return layer_norm(x, weight, bias, options_);
  }

 private:
  LayerNormOptions options_;
};

/// Divides each row of (..., size) by the root of its mean square (Zhang and Sennrich, 2019).
class RmsNorm : public Layer {
 public:
  const Parameter weight;

  explicit RmsNorm(int64_t size, LayerNormOptions options = {})
      : weight(parameter("weight", Tensor::full({size}, 1))), options_(options) {}
  RmsNorm(Module& parent, const std::string& name, int64_t size, LayerNormOptions options = {})
      : RmsNorm(size, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return rms_norm(x, weight, options_);
  }

 private:
  LayerNormOptions options_;
};

/// Normalises each group of neighbouring channels of each sample of (N, ..., channels).
class GroupNorm : public Layer {
 public:
  const Parameter weight, bias;

  GroupNorm(int64_t groups, int64_t channels, LayerNormOptions options = {})
      : weight(parameter("weight", Tensor::full({channels}, 1))),
        bias(parameter("bias", Tensor::zeros({channels}))),
        groups_(groups),
        options_(options) {}
  GroupNorm(Module& parent, const std::string& name, int64_t groups, int64_t channels, LayerNormOptions options = {})
      : GroupNorm(groups, channels, options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& x) override {
    const InLayer here(path());
    return group_norm(x, groups_, weight, bias, options_);
  }

 private:
  int64_t groups_;
  LayerNormOptions options_;
};

}  // namespace spool::nn

// The tensor functions behind layers, losses and optimizers. Programs use them through autograd, nn and optim.
// An undefined tensor stands for an operand that is left out.
#pragma once

#include <spool/core/elementwise.hpp>
#include <spool/core/tensor.hpp>

namespace spool::detail {

struct Sliding {
  Extent stride, padding, dilation = 1;
  int64_t groups = 1;
  bool round_up = false;      // a last window may reach beyond the padding
  bool count_padding = true;  // in an average
};

/// (..., in) x (out, in) + (out) -> (..., out), then ReLU if asked.
Tensor dense(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu, DType dtype);

/// (N, H, W, in) * (KH, KW, in / groups, out) + (out) -> (N, H', W', out), then ReLU if asked.
/// `moments`, if given, receives `channel_moments` of the result.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu, Tensor* moments);
/// The input's gradient, added to `sum` if that is defined.
Tensor conv2d_input_gradient(const Tensor& dy, const Tensor& weight, const Shape& x_shape, Sliding sliding, Tensor sum);
Tensor conv2d_weight_gradient(const Tensor& x, const Tensor& dy, const Shape& weight, Sliding sliding);

/// The shape from which a convolution with `weight` would give `x`, plus `extra` rows and columns.
Shape transposed_output(const Shape& x, const Shape& weight, Sliding sliding, Extent extra);

/// (..., C) -> (2, C): each channel's mean and biased variance.
Tensor channel_moments(const Tensor& x);

struct RunningStatistics {
  Tensor &mean, &variance, &batches;  // the last is a count on the CPU
};
/// Moves them, in place, towards the moments of `count` rows. An overflow leaves the mean and variance as they are.
void follow_moments(const Tensor& moments, int64_t count, float momentum, const RunningStatistics& running);

struct Normalization {
  const Tensor &x, &moments, &weight, &bias;
  float epsilon;
  Activation activation;
};
/// `mask`, if given, receives a bit for each output: whether the ReLU has let it through.
Tensor batch_norm(const Normalization& norm, const Tensor& residual, Tensor* mask = nullptr);
/// `batch_norm` of `conv2d` of `norm.x`. The CPU normalises each block of the output while it is in cache.
Tensor conv2d_normalized(const Tensor& weight, const Tensor& bias, Sliding sliding, bool relu,
                         const Normalization& norm, const Tensor& residual);

struct NormalizationGradients {
  Tensor x, weight, bias, residual;
};
struct NormalizationNeeds {
  bool batch_moments;  // the moments are x's own, so the gradient flows through them
  bool x, residual;
};
/// `mask` is needed only if a residual came before a ReLU. Given the only handle to dy, reuses its memory.
NormalizationGradients batch_norm_gradients(const Normalization& norm, NormalizationNeeds needs, const Tensor& mask,
                                            Tensor dy);

/// `statistics` receives what the gradients need. Without a bias, the rows are not centred.
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon, Tensor& statistics);
NormalizationGradients layer_norm_gradients(const Tensor& x, const Tensor& weight, const Tensor& statistics,
                                            const Tensor& dy, bool centred);

/// `winners`, if given, receives what the gradient needs.
Tensor max_pool(const Tensor& x, Extent kernel, Sliding sliding, Tensor* winners);
Tensor max_pool_gradient(const Tensor& dy, const Tensor& winners, const Shape& x_shape, Extent kernel, Sliding sliding);
Tensor average_pool(const Tensor& x, Extent kernel, Sliding sliding);
Tensor average_pool_gradient(const Tensor& dy, const Shape& x_shape, Extent kernel, Sliding sliding);
Tensor adaptive_average_pool(const Tensor& x, Extent size);
Tensor adaptive_average_pool_gradient(const Tensor& dy, const Shape& x_shape);

struct Interpolation {
  bool linear, align_corners;
};
/// Gives the height and the width of (N, H, W, C) other sizes.
Tensor resize(const Tensor& x, Extent size, Interpolation how);
Tensor resize_gradient(const Tensor& dy, const Shape& x_shape, Interpolation how);

struct Classification {
  const Tensor &logits, &labels;
  int64_t ignore;
  float smoothing;
  bool each = false;  // row's own loss, in place of their mean
};
/// The mean loss; `totals` receives what the gradient needs.
Tensor cross_entropy(const Classification& problem, Tensor& totals);
Tensor cross_entropy_gradient(const Classification& problem, const Tensor& totals, const Tensor& dloss);

/// uint8 (..., C) -> float32 (pixels / 255 - mean) / deviation, with a mean and a deviation per channel.
Tensor normalize_pixels(const Tensor& pixels, const std::vector<float>& mean, const std::vector<float>& deviation);

/// gradient / scale; the scalar `finite` becomes 0 if a number is not. Given the only handle, reuses the memory.
Tensor unscale(Tensor gradient, const Tensor& scale, Tensor& finite);

/// The learning rate base * scale. A captured step reads `base` again for each replay.
struct LearningRate {
  const double& base;
  double scale;
};

/// A step changes nothing if the scalar `proceed` is defined and 0.
struct SgdStep {
  LearningRate rate;
  double momentum, weight_decay;
  bool nesterov;
  const Tensor& proceed;
};
void sgd_update(const SgdStep& step, const Tensor& gradient, Tensor& velocity, Tensor& weights);

struct AdamStep {
  LearningRate rate;
  double beta1, beta2, epsilon, weight_decay;
  bool decoupled;
  const Tensor& proceed;
  Tensor& count;  // of the steps taken, on the device; undefined for none
};
void adam_update(const AdamStep& step, const Tensor& gradient, Tensor& mean, Tensor& square, Tensor& weights);

}  // namespace spool::detail

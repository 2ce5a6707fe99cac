// Losses. Each is a mean over the samples.
#pragma once

#include <spool/autograd/layer_ops.hpp>

namespace spool {

namespace detail {
inline void require_same_shape(const char* loss, const Variable& prediction, const Variable& target) {
  require(prediction.shape() == target.shape(), loss, "the prediction is ", prediction.shape(), " and the target ",
          target.shape(), ". Reshape one to match the other.");
}
}  // namespace detail

struct CrossEntropyOptions {
  float label_smoothing = 0;    // the share of the target that is spread over all classes
  int64_t ignore_index = -100;  // rows with this label do not count; if none counts, the loss is 0
};

/// Softmax and cross-entropy of logits (..., classes). The target is int64 labels (...), or probabilities
/// (..., classes).
inline Variable cross_entropy(const Variable& logits, const Variable& target, CrossEntropyOptions options = {}) {
  const float smoothing = options.label_smoothing;
  detail::require(0 <= smoothing && smoothing <= 1, "cross_entropy", "label smoothing must be from 0 to 1, not ",
                  smoothing, ".");
  if (is_float(target.value().dtype())) {
    detail::require(target.shape() == logits.shape(), "cross_entropy", "the logits are ", logits.shape(),
                    " and the probabilities ", target.shape(), ". Give equal shapes, or labels as int64.");
    const Variable smooth = target * (1 - smoothing) + smoothing / static_cast<float>(logits.shape()[-1]);
    return -mean(sum(smooth * log_softmax(logits), -1));
  }
  return record_outputs(
      {"cross_entropy", {{"label_smoothing", smoothing}, {"ignore_index", options.ignore_index}}}, {logits, target},
      Keep::inputs | Keep::output(1),
      [options](const Tensors& in) {
        Tensors out(2);
        out[0] = detail::cross_entropy({in[0], in[1], options.ignore_index, options.label_smoothing}, out[1]);
        return out;
      },
      [options](Backward& op) {
        op.add(0,
               detail::cross_entropy_gradient({op.input(0), op.input(1), options.ignore_index, options.label_smoothing},
                                              op.output(1), op.gradient()));
      })[0];
}

/// The mean of -(target * log(p) + (1 - target) * log(1 - p)), where p is the sigmoid of the logits.
inline Variable binary_cross_entropy_with_logits(const Variable& logits, const Variable& target) {
  detail::require_same_shape("binary_cross_entropy_with_logits", logits, target);
  return mean(softplus(logits) - logits * target);
}

/// The same from the probabilities p, which give NaN if they are not from 0 to 1. No logarithm counts as less than
/// -100.
inline Variable binary_cross_entropy(const Variable& probabilities, const Variable& target) {
  detail::require_same_shape("binary_cross_entropy", probabilities, target);
  const auto bounded_log = [](const Variable& p) {
    return record(
        "log", {p}, Keep::inputs, [](const Tensors& in) { return clamp(log(in[0]), -100, 0); },
        [](Backward& op) { op.add(0, op.take_gradient() / clamp(op.input(0), 1e-12F, 1)); });
  };
  return -mean(target * bounded_log(probabilities) + (1 - target) * bounded_log(1 - probabilities));
}

/// The mean of (prediction - target)^2.
inline Variable mean_squared_error(const Variable& prediction, const Variable& target) {
  detail::require_same_shape("mean_squared_error", prediction, target);
  return mean(square(prediction - target));
}

}  // namespace spool

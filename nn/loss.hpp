// Losses. Each is a mean over the samples, unless its options ask for the sum or for each one's own.
#pragma once

#include <spool/autograd/layer_ops.hpp>
#include <spool/autograd/selection_ops.hpp>

namespace spool {

enum class Reduction { mean, sum, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct CrossEntropyOptions {
  float label_smoothing = 0;    // the share of the target that is spread over all classes
  int64_t ignore_index = -100;  // rows with this label do not count; if none counts, the loss is 0
  Reduction reduction = Reduction::mean;
  Tensor class_weights = {};  // (classes). With labels, the mean divides by the sum of theirs, as in PyTorch
};

namespace detail {

inline void require_same_shape(const char* loss, const Variable& prediction, const Variable& target) {
  require(prediction.shape() == target.shape(), loss, "the prediction is ", prediction.shape(), " and the target ",
          target.shape(), ". Reshape one to match the other.");
}

inline Variable reduce_losses(const Variable& losses, Reduction reduction) {
  return reduction == Reduction::mean ? mean(losses) : reduction == Reduction::sum ? sum(losses) : losses;
}

/// The usual case as one op: for labels, with no weights. It gives the mean, or the loss of `each` row.
inline Variable fused_cross_entropy(const Variable& logits, const Variable& labels, int64_t ignore, float smoothing,
                                    bool each) {
  return record_outputs(
      {"cross_entropy", {{"label_smoothing", smoothing}, {"ignore_index", ignore}}}, {logits, labels},
      Keep::inputs | Keep::output(1),
      [=](const Tensors& in) {
        Tensors out(2);
        out[0] = cross_entropy({in[0], in[1], ignore, smoothing, each}, out[1]);
        return out;
      },
      [=](Backward& op) {
        op.add(0, cross_entropy_gradient({op.input(0), op.input(1), ignore, smoothing, each}, op.output(1),
                                         op.gradient()));
      })[0];
}

}  // namespace detail

/// The negative log-likelihood of log-probabilities (..., classes). The target is int64 labels (...), or probabilities
/// (..., classes).
inline Variable negative_log_likelihood(const Variable& logs, const Variable& target,
                                        const CrossEntropyOptions& options = {}) {
  const char* op = "cross_entropy";
  const Shape shape = logs.shape();
  const Tensor given = target.value(), &weights = options.class_weights;
  const bool labels = !is_float(given.dtype());
  detail::require(shape.rank() > 0 && given.shape() == shape.part(0, shape.rank() - (labels ? 1 : 0)), op,
                  "the logits are ", shape, " and the ", labels ? "labels " : "probabilities ", given.shape(),
                  ". Give equal shapes, or labels as int64 with one axis fewer.");
  detail::require(!weights.defined() || weights.shape() == Shape{shape[-1]}, op, "the class weights are ",
                  weights.shape(), ", but the logits ", shape, " have ", shape[-1], " classes.");
  const auto weighted = [&](const Variable& x) { return weights.defined() ? x * weights.to(given.device()) : x; };
  const Tensor counts = labels ? not_equal(given, options.ignore_index) : Tensor();
  const Variable chances = labels ? Variable(one_hot(given * counts, shape[-1])) : target;
  const float smoothing = options.label_smoothing;
  const Variable shares = weighted(chances * (1 - smoothing) + smoothing / static_cast<float>(shape[-1]));
  if (!labels) return detail::reduce_losses(-sum(shares * logs, -1), options.reduction);
  const Variable losses = where(counts, -sum(shares * where(shares, logs, 0), -1), 0);  // a logit may be -infinity
  if (options.reduction != Reduction::mean || shape.elements() == 0)
    return detail::reduce_losses(losses, options.reduction);
  return sum(losses) / maximum(sum(sum(weighted(chances), -1) * counts), 1e-30F);
}

/// The same after a softmax of the logits.
inline Variable cross_entropy(const Variable& logits, const Variable& target, const CrossEntropyOptions& options = {}) {
  detail::require(0 <= options.label_smoothing && options.label_smoothing <= 1, "cross_entropy",
                  "label smoothing must be from 0 to 1, not ", options.label_smoothing, ".");
  if (is_float(target.value().dtype()) || options.class_weights.defined() || logits.shape().elements() == 0)
    return negative_log_likelihood(log_softmax(logits), target, options);
  const bool each = options.reduction != Reduction::mean;
  const Variable losses =
      detail::fused_cross_entropy(logits, target, options.ignore_index, options.label_smoothing, each);
  return options.reduction == Reduction::sum ? sum(losses) : losses;
}

struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::mean;
  Tensor positive_weights = {};  // of the first term, broadcast; PyTorch's pos_weight
};

/// -(target * log(p) + (1 - target) * log(1 - p)), where p is the sigmoid of the logits.
inline Variable binary_cross_entropy_with_logits(const Variable& logits, const Variable& target,
                                                 const BinaryCrossEntropyOptions& options = {}) {
  detail::require_same_shape("binary_cross_entropy_with_logits", logits, target);
  const Variable positive = options.positive_weights.defined() ? target * options.positive_weights : target;
  return detail::reduce_losses(positive * softplus(-logits) + (1 - target) * softplus(logits), options.reduction);
}

/// The same from the probabilities p, which give NaN if they are not from 0 to 1. No logarithm counts as less than
/// -100.
inline Variable binary_cross_entropy(const Variable& probabilities, const Variable& target,
                                     const BinaryCrossEntropyOptions& options = {}) {
  detail::require_same_shape("binary_cross_entropy", probabilities, target);
  const auto bounded_log = [](const Variable& p) {
    return record(
        "log", {p}, Keep::inputs, [](const Tensors& in) { return clamp(log(in[0]), -100, 0); },
        [](Backward& op) { op.add(0, op.take_gradient() / clamp(op.input(0), 1e-12F, 1)); });
  };
  const Variable positive = options.positive_weights.defined() ? target * options.positive_weights : target;
  return -detail::reduce_losses(positive * bounded_log(probabilities) + (1 - target) * bounded_log(1 - probabilities),
                                options.reduction);
}

/// (prediction - target)^2.
inline Variable mean_squared_error(const Variable& prediction, const Variable& target, LossOptions options = {}) {
  detail::require_same_shape("mean_squared_error", prediction, target);
  return detail::reduce_losses(square(prediction - target), options.reduction);
}

/// |prediction - target|.
inline Variable l1_loss(const Variable& prediction, const Variable& target, LossOptions options = {}) {
  detail::require_same_shape("l1_loss", prediction, target);
  return detail::reduce_losses(abs(prediction - target), options.reduction);
}

struct HuberOptions {
  float delta = 1;
  Reduction reduction = Reduction::mean;
};

/// Half the squared error up to an error of `delta`, and a straight line beyond that.
inline Variable huber_loss(const Variable& prediction, const Variable& target, HuberOptions options = {}) {
  detail::require_same_shape("huber_loss", prediction, target);
  detail::require(options.delta > 0, "huber_loss", "delta must be above 0, not ", options.delta, ".");
  const Variable error = prediction - target, near = clamp(error, -options.delta, options.delta);
  return detail::reduce_losses(near * (error - near * 0.5F), options.reduction);
}

}  // namespace spool

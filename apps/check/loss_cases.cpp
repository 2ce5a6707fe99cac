// The cases of the losses.
#include <cmath>
#include <spool/apps/check/draws.hpp>
#include <spool/nn/loss.hpp>

namespace spool::app {
namespace {

Array smoothed_loss(const Array& logits, const Array& target, double smoothing) {
  const double spread = smoothing / static_cast<double>(logits.shape[-1]);
  return ref::sum(ref::map(ref::log_softmax(logits), target,
                           [=](double log, double p) { return -log * (p * (1 - smoothing) + spread); }),
                  -1);
}

Instance loss_of_labels(Random& random) {
  const Shape shape = any_shape(random, 2), rows = shape.part(0, shape.rank() - 1);
  const float smoothing = coin(random) ? 0.1F : 0;
  std::vector<int64_t> labels(rows.elements());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = i > 0 && random.below(4) == 0 ? -100 : random.below(shape[-1]);
  return {{shape},
          [=](const Variables& in) {
            return cross_entropy(in[0], Tensor::from(rows, labels).to(in[0].value().device()),
                                 {.label_smoothing = smoothing});
          },
          [=](const Arrays& in) {
            const Array logits{{rows.elements(), shape[-1]}, in[0].values};
            const Array target = ref::tabulate(
                logits.shape, [&](const Shape& index) { return labels[index[0]] == index[1] ? 1.0 : 0.0; });
            const Array losses = smoothed_loss(logits, target, smoothing);
            double total = 0;
            for (size_t i = 0; i < labels.size(); ++i) total += labels[i] < 0 ? 0 : losses.values[i];
            return Array{
                {}, {total / static_cast<double>(std::ssize(labels) - std::count(labels.begin(), labels.end(), -100))}};
          }};
}

Instance loss_of_probabilities(Random& random) {
  const Shape shape = any_shape(random, 2);
  return {{shape, shape},
          [](const Variables& in) { return cross_entropy(in[0], in[1], {.label_smoothing = 0.25F}); },
          [](const Arrays& in) { return without_axis(ref::mean(ref::flat(smoothed_loss(in[0], in[1], 0.25)), 0), 0); },
          0,
          1};
}

Instance squared_error(Random& random) {
  const Shape shape = any_shape(random);
  return {{shape, shape},
          [](const Variables& in) { return mean_squared_error(in[0], in[1]); },
          [](const Arrays& in) {
            return without_axis(
                ref::mean(ref::flat(ref::map(in[0], in[1], [](double a, double b) { return (a - b) * (a - b); })), 0),
                0);
          }};
}

Instance binary_loss(Random& random) {
  const Shape shape{between(random, 1, 9), any_channels(random)};
  const bool logits = coin(random);
  return {{shape, shape},
          [=](const Variables& in) {
            return (logits ? binary_cross_entropy_with_logits : binary_cross_entropy)(in[0], in[1], {});
          },
          [=](const Arrays& in) {
            const auto loss = [=](double x, double target) {
              const double p = logits ? 1 / (1 + std::exp(-x)) : x;
              return -target * std::log(p) - (1 - target) * std::log(1 - p);
            };
            return without_axis(ref::mean(ref::flat(ref::map(in[0], in[1], loss)), 0), 0);
          },
          logits ? -3 : 0.1F,
          0.9F};
}

Array reduced(const Array& losses, Reduction reduction, double count) {
  if (reduction == Reduction::none) return losses;
  return {{}, {ref::sum(ref::flat(losses), 0).values[0] / (reduction == Reduction::mean ? count : 1)}};
}

Instance weighted_loss(Random& random) {
  const Shape shape{between(random, 2, 40), pick(random, {2, 5, 33})};
  const auto reduction = static_cast<Reduction>(random.below(3));
  const double smoothing = coin(random) ? 0.25 : 0;
  const bool weighs = coin(random), normalizes = !weighs || coin(random);
  const Array weights = ref::tabulate(
      {shape[1]}, [&](const Shape&) { return weighs ? static_cast<double>(between(random, 1, 8)) / 4 : 1; });
  const Array labels = ref::tabulate(
      {shape[0]}, [&](const Shape& at) { return at[0] == 1 ? -100 : static_cast<double>(random.below(shape[1])); });
  return {{shape},
          [=](const Variables& in) {
            return (normalizes ? cross_entropy : negative_log_likelihood)(
                in[0], beside(in[0], labels, DType::int64),
                {static_cast<float>(smoothing), -100, reduction, weighs ? beside(in[0], weights) : Tensor()});
          },
          [=](const Arrays& in) {
            const Array logs = normalizes ? ref::log_softmax(in[0]) : in[0];
            double count = 0;
            const Array losses = ref::tabulate({shape[0]}, [&](const Shape& row) {
              const auto label = static_cast<int64_t>(labels.at(row));
              double loss = 0;
              for (int64_t c = 0; label >= 0 && c < shape[1]; ++c)
                loss -= weights.at({c}) * logs.at({row[0], c}) *
                        (smoothing / static_cast<double>(shape[1]) + (c == label ? 1 - smoothing : 0));
              count += label >= 0 ? weights.at({label}) : 0;
              return loss;
            });
            return reduced(losses, reduction, count);
          }};
}

Instance distance(Random& random, bool huber) {
  const Shape shape = any_shape(random);
  const auto reduction = static_cast<Reduction>(random.below(3));
  const auto loss = [=](double a, double b) {
    const double error = std::abs(a - b);
    return !huber ? error : error < 0.5 ? error * error / 2 : 0.5 * (error - 0.25);
  };
  return {{shape, shape},
          [=](const Variables& in) {
            return huber ? huber_loss(in[0], in[1], {0.5F, reduction}) : l1_loss(in[0], in[1], {reduction});
          },
          [=](const Arrays& in) {
            return reduced(ref::map(in[0], in[1], loss), reduction, static_cast<double>(shape.elements()));
          }};
}

}  // namespace

std::vector<OpCase> loss_cases() {
  return {
      {"cross_entropy of labels", 16, loss_of_labels},
      {"cross_entropy of probabilities", 6, loss_of_probabilities},
      {"mean_squared_error", 6, squared_error},
      {"binary cross-entropy", 12, binary_loss},
      {"losses with class weights", 16, weighted_loss},
      {"l1_loss", 6, [](Random& random) { return distance(random, false); }},
      {"huber_loss", 6, [](Random& random) { return distance(random, true); }},
  };
}

}  // namespace spool::app

#include <spool/autograd/gradient_check.hpp>

#include <cmath>
#include <spool/autograd/ops.hpp>
#include <spool/core/random.hpp>
#include <utility>

namespace spool {

GradientCheck check_gradients(const std::function<Variable()>& function, const Parameters& parameters,
                              GradientCheckOptions options) {
  detail::require(!parameters.empty() && options.samples > 0, "check_gradients",
                  "there is nothing to check. Pass the parameters, and at least one sample.");
  const auto evaluate = [&, start = generator()] {
    generator() = start;
    return function();
  };
  Random random;
  Tensor direction;  // the output's projection on it is the scalar that is differentiated
  Tensors gradients;
  {
    Tape tape;
    const Variable output = evaluate();
    direction = normal(output.shape(), 0, 1, random.next_key());
    for (const Parameter& parameter : parameters) {
      gradients.push_back(parameter.gradient());
      parameter.zero_grad();
    }
    tape.backward(sum(output * direction), {.only = parameters});
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Parameter& parameter = parameters[i];
      const Tensor& found = parameter.gradient();
      const Tensor before = std::exchange(gradients[i], found.defined() ? found : Tensor::zeros(parameter.shape()));
      before.defined() ? parameter.set_gradient(before) : parameter.zero_grad();
    }
  }

  const NoRecord no_record;
  std::vector<GradientCheck> checks(parameters.size());
  std::vector<double> largest(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    GradientCheck& result = checks[i];
    Tensor values = parameters[i].value();
    for (int64_t sample = 0; sample < std::min(options.samples, values.size()); ++sample) {
      const int64_t at = values.size() <= options.samples ? sample : random.below(values.size());
      const float original = values.data()[at], above = original + options.step, below = original - options.step;
      const auto output_at = [&](float value) {
        values.mutable_data()[at] = value;
        const auto restore = [=](Tensor* changed) { changed->mutable_data()[at] = original; };
        const std::unique_ptr<Tensor, decltype(restore)> even_if_it_throws(&values, restore);
        return evaluate().value().clone();
      };
      const Tensor upper = output_at(above);
      const double expected = sum((upper - output_at(below)) * direction).item() / (above - below);
      const double found = gradients[i].data()[at], error = std::abs(found - expected);
      largest[i] = std::max({largest[i], std::abs(found), std::abs(expected)});
      if (error <= result.error || std::isnan(result.error)) continue;
      result.error = error;
      result.worst = detail::text("element ", at, " of parameter ", i, " '", parameters[i].name(), "': the tape gives ",
                                  found, ", finite differences ", expected);
    }
  }
  // The differences of a gradient that is truly zero are only rounding, so no scale counts as far below the others.
  const double least_scale = std::max(*std::max_element(largest.begin(), largest.end()) / 20, 1e-30);
  GradientCheck result;
  for (size_t i = 0; i < checks.size(); ++i) {
    checks[i].error /= std::max(largest[i], least_scale);
    if (!(checks[i].error <= result.error) && !std::isnan(result.error)) result = checks[i];
  }
  result.passed = result.error <= options.tolerance;
  return result;
}

}  // namespace spool

#include <spool/autograd/gradient_check.hpp>

#include <cmath>
#include <spool/autograd/ops.hpp>
#include <spool/core/random.hpp>
#include <utility>

namespace spool {

GradientCheck check_gradients(const std::function<Variable()>& function, const Parameters& parameters,
                              GradientCheckOptions options) {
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
  GradientCheck result;
  double largest = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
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
      largest = std::max({largest, std::abs(found), std::abs(expected)});
      if (error <= result.error || std::isnan(result.error)) continue;
      result.error = error;
      result.worst = detail::text("element ", at, " of parameter ", i, " '", parameters[i].name(), "': the tape gives ",
                                  found, ", finite differences ", expected);
    }
  }
  if (largest > 0) result.error /= largest;
  result.passed = result.error <= options.tolerance;
  return result;
}

}  // namespace spool

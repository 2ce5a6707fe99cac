// The checks that every line of the op table gets, on seeded random shapes.
#include <cmath>
#include <numeric>
#include <spool/apps/check/compare.hpp>
#include <spool/autograd/ops.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::app;
using namespace spool::test;

namespace {

constexpr double tolerance = 2e-4;  // of the largest value

struct Trial {
  Instance instance;
  Random random;
  Tensors inputs;

  /// The output, then the gradients of its projection on `direction`.
  Tensors run(bool drop = false, Device device = Device::cpu()) const {
    Parameters parameters;
    for (const Tensor& input : inputs) parameters.emplace_back(input.to(device));
    Tape tape;
    Variables variables(parameters.begin(), parameters.end());
    variables[0] = convert(variables[0], stored_as(current_precision()));
    const Variable output = instance.op(variables);
    const Variable loss = sum(output * direction(output.shape()).to(device));
    if (drop) tape.drop(output);
    tape.backward(loss);
    Tensors results{output.value()};
    for (const Parameter& parameter : parameters) results.push_back(parameter.gradient());
    return results;
  }

  static Tensor direction(const Shape& shape) { return normal(shape, 0, 1, RandomKey{7}); }

  Arrays arrays() const {
    Arrays all;
    for (const Tensor& input : inputs) all.push_back({input.shape(), input.to_vector<double>()});
    return all;
  }

  /// The reference's derivative as input i moves along `way`, by central differences.
  double slope(size_t i, const std::vector<double>& way) const {
    constexpr double step = 1e-7;
    const auto shifted = [&](double distance) {
      Arrays all = arrays();
      for (size_t j = 0; j < way.size(); ++j) all[i].values[j] += distance * way[j];
      return instance.reference(all);
    };
    const reference::Array above = shifted(step), below = shifted(-step);
    const std::vector<double> weights = direction(above.shape).to_vector<double>();
    double total = 0;
    for (size_t j = 0; j < weights.size(); ++j) total += weights[j] * (above.values[j] - below.values[j]);
    return total / (2 * step);
  }
};

void for_trials(const std::function<void(Trial&)>& check) {
  for (const OpCase& op : op_cases()) {
    for (int number = 0; number < op.trials; ++number) {
      Random random(number);
      Trial trial{op.draw(random), random, {}};
      std::string shapes;
      for (const Shape& shape : trial.instance.shapes) {
        trial.inputs.push_back(uniform(shape, trial.instance.low, trial.instance.high, trial.random.next_key()));
        shapes += " " + to_string(shape);
      }
      INFO(op.name, ", trial ", number, ":", shapes);
      check(trial);
    }
  }
}

double largest(const Tensor& x) { return std::max<double>(max(abs(x)).item(), 1e-3); }

void check_same_bits(Trial& trial) {
  const Threads one(1);
  const Tensors expected = trial.run();
  CHECK(app::same_bits(trial.run(true), expected));
  for (const int count : {2, 5}) {
    const Threads more(count);
    CHECK(app::same_bits(trial.run(), expected));
  }
}

}  // namespace

TEST_CASE("every op agrees with its naive reference") {
  for_trials([](Trial& trial) {
    const reference::Array expected = trial.instance.reference(trial.arrays());
    const Tensor found = trial.run()[0];
    CHECK(largest_difference(found, Tensor::from(expected.shape, expected.values)) <= tolerance * largest(found));
  });
}

TEST_CASE("every gradient agrees with finite differences of the reference") {
  for_trials([](Trial& trial) {
    const Tensors results = trial.run();
    for (size_t i = 0; i < trial.inputs.size(); ++i) {
      INFO("input ", i);
      const Tensor& gradient = results[i + 1];
      const std::vector<double> found = gradient.to_vector<double>();
      // One random direction tries all elements at once; single elements hold the tolerance where it is stated.
      const std::vector<double> way = normal(gradient.shape(), 0, 1, trial.random.next_key()).to_vector<double>();
      const double length = std::max<double>(sqrt(sum(square(gradient))).item(), 1e-3);
      CHECK(std::abs(std::inner_product(way.begin(), way.end(), found.begin(), 0.0) - trial.slope(i, way)) <=
            tolerance * length);
      for (const int64_t at : {gradient.size() - 1, trial.random.below(gradient.size())}) {
        std::vector<double> one(found.size());
        one[at] = 1;
        CHECK(std::abs(found[at] - trial.slope(i, one)) <= tolerance * largest(gradient));
      }
    }
  });
}

TEST_CASE("every op gives the same bits on 1, 2 and 5 threads, and when replayed") { for_trials(check_same_bits); }

TEST_CASE("in bf16, every op gives the same bits on 1, 2 and 5 threads, and when replayed") {
  const PrecisionScope scope(Precision::bf16);
  for_trials(check_same_bits);
}

TEST_CASE("in bf16, every op and its gradients are within a few roundings of float32") {
  for (const OpCase& op : op_cases())
    CHECK_MESSAGE(compare_op(op, Device::cpu(), Precision::bf16, false).error <= 3e-2, op.name);
}

TEST_CASE("every op gives its shapes on the meta device") {
  for_trials([](Trial& trial) {
    const Tensors real = trial.run(), shapes = trial.run(false, Device::meta());
    for (size_t i = 0; i < real.size(); ++i)
      CHECK((shapes[i].shape() == real[i].shape() && shapes[i].device() == Device::meta()));
  });
}

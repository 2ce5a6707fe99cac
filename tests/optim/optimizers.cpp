#include <spool/autograd/tape.hpp>
#include <spool/optim/adam.hpp>
#include <spool/optim/clip.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/optim/sgd.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using doctest::Approx;

namespace {

struct Naive {
  double weight, mean = 0, square = 0;
};

/// Runs an optimizer beside rule(state, gradient, step) for each element, and returns how far they end apart.
template <class Optimizer, class Options>
double distance(Options options, const std::function<void(Naive&, double, int)>& rule) {
  const Parameter parameter(uniform({37}, -1, 1));
  Optimizer optimizer({parameter}, options);
  std::vector<Naive> naive;
  for (const double weight : parameter.value().to_vector<double>()) naive.push_back({weight});
  for (int step = 1; step <= 5; ++step) {
    const Tensor gradient = normal({37});
    parameter.set_gradient(gradient);
    optimizer.step();
    for (size_t i = 0; i < naive.size(); ++i) rule(naive[i], gradient.data()[i], step);
  }
  std::vector<double> weights(naive.size());
  std::transform(naive.begin(), naive.end(), weights.begin(), [](const Naive& element) { return element.weight; });
  return largest_difference(parameter.value(), Tensor::from({37}, weights));
}

void adam_rule(Naive& x, double g, int step) {
  x.mean = 0.9 * x.mean + 0.1 * g;
  x.square = 0.999 * x.square + 0.001 * g * g;
  x.weight -= 0.01 * x.mean / (1 - std::pow(0.9, step)) / (std::sqrt(x.square / (1 - std::pow(0.999, step))) + 1e-8);
}

Parameter with_gradient(float value, float gradient, const char* name = "") {
  Parameter parameter(Tensor::full({}, value), name);
  parameter.set_gradient(Tensor::full({}, gradient));
  return parameter;
}

}  // namespace

TEST_CASE("SGD follows its formula") {
  CHECK(distance<optim::Sgd>(optim::SgdOptions{0.1}, [](Naive& x, double g, int) { x.weight -= 0.1 * g; }) < 1e-6);
  for (const bool nesterov : {false, true}) {
    CHECK(distance<optim::Sgd>(optim::SgdOptions{0.1, 0.9, 0.05, nesterov}, [=](Naive& x, double g, int) {
            g += 0.05 * x.weight;
            x.mean = 0.9 * x.mean + g;
            x.weight -= 0.1 * (nesterov ? g + 0.9 * x.mean : x.mean);
          }) < 1e-6);
  }
}

TEST_CASE("Adam and AdamW follow their formulas") {
  CHECK(distance<optim::Adam>(optim::AdamOptions{.learning_rate = 0.01, .weight_decay = 0.1},
                              [](Naive& x, double g, int step) { adam_rule(x, g + 0.1 * x.weight, step); }) < 1e-6);
  CHECK(distance<optim::AdamW>(optim::AdamOptions{.learning_rate = 0.01}, [](Naive& x, double g, int step) {
          x.weight *= 1 - 0.01 * 0.01;
          adam_rule(x, g, step);
        }) < 1e-6);
}

TEST_CASE("a step releases gradients, skips parameters without one, and moves a repeated parameter once") {
  const Parameter used = with_gradient(1, 2), idle(Tensor::full({}, 1));
  optim::Sgd sgd({used, idle, used}, {.learning_rate = 0.25, .weight_decay = 1});
  sgd.step();
  CHECK(used.item() == 0.25);
  CHECK(idle.item() == 1);
  CHECK_FALSE(used.gradient().defined());
}

TEST_CASE("groups have their own rate and decay") {
  const Parameter a = with_gradient(1, 1), b = with_gradient(1, 1);
  optim::Sgd sgd({a, b}, {.learning_rate = 1, .weight_decay = 1});
  sgd.add_group({.parameters = {b}, .learning_rate_scale = 0.5, .weight_decay = 0});
  sgd.set_learning_rate(0.25);
  sgd.step();
  CHECK(a.item() == 0.5);
  CHECK(b.item() == 0.875);
}

TEST_CASE("an optimizer continues from its state with the same bits") {
  const Parameter first = with_gradient(1, 2, "w");
  optim::Adam original({first});
  original.step();
  const Parameter second = with_gradient(first.item(), -3, "w");
  optim::Adam resumed({second});
  resumed.load_state(original.state());
  first.set_gradient(second.gradient());
  original.step();
  resumed.step();
  CHECK(first.item() == second.item());
  CHECK(same_bits(original.state(), resumed.state()));
  CHECK_ERROR(resumed.load_state({{"v/step", Tensor::zeros({})}}), "'v/step' belongs to none");
  CHECK_ERROR(resumed.load_state({{"w/exp_avg", Tensor::zeros({2})}}), "is (2), not ()");
}

TEST_CASE("clipping scales all gradients to the limit, and leaves small ones") {
  const Parameters parameters{with_gradient(0, 3), with_gradient(0, 4), Parameter(Tensor::zeros({}))};
  CHECK(optim::clip_norm(parameters, 10).item() == 5);
  CHECK(parameters[0].gradient().item() == 3);
  optim::clip_norm(parameters, 1);
  CHECK(parameters[0].gradient().item() == Approx(0.6));
  CHECK(parameters[1].gradient().item() == Approx(0.8));
}

TEST_CASE("schedules give their rates") {
  const optim::Schedule steps = optim::step_schedule(1, {2, 4}, 0.5), cosine = optim::cosine_schedule(2, 6);
  CHECK(std::vector{steps(1), steps(2), steps(4)} == std::vector{1.0, 0.5, 0.25});
  CHECK((cosine(0) == 2 && cosine(2) == Approx(1.5) && cosine(6) == 0 && cosine(9) == 0));
  const optim::Schedule warm = optim::with_warmup(optim::constant_schedule(1), 4);
  CHECK(std::vector{warm(0), warm(3), warm(9)} == std::vector{0.25, 1.0, 1.0});
}

TEST_CASE("senseless settings are refused") {
  CHECK_ERROR(optim::Sgd({}, {.learning_rate = -1}), "learning rate must be 0 or more");
  CHECK_ERROR(optim::Sgd({}, {.nesterov = true}), "needs a momentum");
  CHECK_ERROR(optim::Adam({}, {.beta2 = 1}), "beta");
}

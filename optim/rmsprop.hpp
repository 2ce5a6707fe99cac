// RMSprop, by PyTorch's formulas.
#pragma once

#include <spool/optim/optimizer.hpp>

namespace spool::optim {

struct RmspropOptions {
  double learning_rate = 1e-2, alpha = 0.99, epsilon = 1e-8, weight_decay = 0, momentum = 0;
};

/// g += weight_decay * w;  s = alpha * s + (1 - alpha) * g^2;  v = momentum * v + g / (sqrt(s) + epsilon);
/// w -= learning_rate * v.
class Rmsprop : public Optimizer {
 public:
  explicit Rmsprop(const Parameters& parameters, RmspropOptions options = {})
      : Optimizer(parameters, options.learning_rate, options.weight_decay), options_(options) {
    require_not_negative("momentum", options.momentum);
    require_not_negative("epsilon", options.epsilon);
    detail::require(0 <= options.alpha && options.alpha < 1, "Rmsprop", "alpha must be from 0 to below 1, not ",
                    options.alpha, ".");
  }

 private:
  void update(const Update& step) override {
    const auto single = [](double number) { return static_cast<float>(number); };
    const Tensor g = step.weight_decay != 0 ? step.weights * single(step.weight_decay) + step.gradient : step.gradient;
    Tensor& squares = step.buffer("square_avg") *= single(options_.alpha);
    squares += square(g) * single(1 - options_.alpha);
    Tensor move = g / (sqrt(squares) + single(options_.epsilon));
    if (options_.momentum > 0) move = (step.buffer("momentum_buffer") *= single(options_.momentum)) += move;
    step.weights -= std::move(move) * single(step.learning_rate);
  }

  RmspropOptions options_;
};

}  // namespace spool::optim

// Stochastic gradient descent, by PyTorch's formulas.
#pragma once

#include <spool/optim/optimizer.hpp>

namespace spool::optim {

struct SgdOptions {
  double learning_rate = 1e-3, momentum = 0, weight_decay = 0;
  bool nesterov = false;
};

/// g += weight_decay * w;  v = momentum * v + g;  w -= learning_rate * (nesterov ? g + momentum * v : v).
class Sgd : public Optimizer {
 public:
  explicit Sgd(const Parameters& parameters, SgdOptions options = {})
      : Optimizer(parameters, options.learning_rate, options.weight_decay), options_(options) {
    require_not_negative("momentum", options.momentum);
    detail::require(!options.nesterov || options.momentum > 0, "Sgd", "Nesterov's method needs a momentum above 0.");
  }

 private:
  bool heeds_proceed() const override { return true; }
  void update(const Update& step) override {
    Tensor none;
    detail::sgd_update({step.rate, options_.momentum, step.weight_decay, options_.nesterov, step.proceed},
                       step.gradient, options_.momentum > 0 ? step.buffer("momentum_buffer") : none, step.weights);
  }

  SgdOptions options_;
};

}  // namespace spool::optim

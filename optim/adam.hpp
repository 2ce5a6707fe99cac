// Adam (Kingma and Ba, 2014) and AdamW (Loshchilov and Hutter, 2017), by PyTorch's formulas.
#pragma once

#include <spool/optim/optimizer.hpp>

namespace spool::optim {

struct AdamOptions {
  double learning_rate = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  std::optional<double> weight_decay = {};  // 0 for Adam and 0.01 for AdamW by default
};

/// Steps by the gradient's running mean over the root of its running square. Weight decay joins the gradient.
class Adam : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, AdamOptions options = {}) : Adam(parameters, options, false) {}

 protected:
  Adam(const Parameters& parameters, AdamOptions options, bool decoupled)
      : Optimizer(parameters, options.learning_rate, options.weight_decay.value_or(decoupled ? 0.01 : 0)),
        options_(options),
        decoupled_(decoupled) {
    require_not_negative("epsilon", options.epsilon);
    for (const double beta : {options.beta1, options.beta2}) {
      detail::require(0 <= beta && beta < 1, "Adam", "each beta must be from 0 to below 1, not ", beta, ".");
    }
  }

 private:
  bool heeds_proceed() const override { return true; }
  void update(const Update& step) override {
    detail::adam_update({step.rate, options_.beta1, options_.beta2, options_.epsilon, step.weight_decay, decoupled_,
                         step.proceed, step.state["step"]},
                        step.gradient, step.buffer("exp_avg"), step.buffer("exp_avg_sq"), step.weights);
  }

  AdamOptions options_;
  bool decoupled_;
};

/// Adam whose weight decay shrinks the weights directly.
class AdamW : public Adam {
 public:
  explicit AdamW(const Parameters& parameters, AdamOptions options = {}) : Adam(parameters, options, true) {}
};

}  // namespace spool::optim

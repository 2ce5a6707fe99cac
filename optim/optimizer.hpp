// What all optimizers share: groups of parameters, the learning rate, and state by name.
#pragma once

#include <optional>
#include <spool/autograd/variable.hpp>
#include <spool/core/layer_math.hpp>

namespace spool::optim {

/// Parameters with settings of their own.
struct Group {
  Parameters parameters;
  double learning_rate_scale = 1;           // times the optimizer's rate, so that a schedule moves all groups
  std::optional<double> weight_decay = {};  // in place of the optimizer's
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// A parameter that the optimizer has already moves to this group.
  void add_group(const Group& group);

  /// Updates each parameter that has a gradient, and releases the gradient. If the scalar `proceed` is given and is 0,
  /// as a LossScaler's is after an overflow, neither weights nor state change.
  void step(const Tensor& proceed = {});

  /// Releases the gradients unused.
  void zero_grad();

  double learning_rate() const { return learning_rate_; }
  void set_learning_rate(double rate);

  /// What was gathered for each parameter, as "parameter/what". It shares memory with the optimizer.
  NamedTensors state() const;

  /// Copies a `state`, or takes the tensors that nothing else shares. After an error, nothing has changed.
  void load_state(NamedTensors all);

 protected:
  Optimizer(const Parameters& parameters, double learning_rate, double weight_decay);

  /// One parameter's part of a step.
  struct Update {
    Tensor& weights;  // to be changed in place
    const Tensor& gradient;
    NamedTensors& state;
    double learning_rate, weight_decay;
    const Tensor& proceed;
    detail::LearningRate rate;  // `learning_rate` again, in the form that a captured step reads at each replay

    /// A tensor of the parameter's shape that lasts from step to step, and starts as zeros.
    Tensor& buffer(const std::string& name) const;
    /// Counts this update, and returns its number, from 1.
    int64_t count() const;
  };
  virtual void update(const Update& step) = 0;
  /// Whether `update` obeys `step.proceed` by itself. If not, `step` reads it, which waits for a GPU.
  virtual bool heeds_proceed() const { return false; }

  static void require_not_negative(const char* what, double value);

 private:
  struct Item {
    Parameter parameter;
    double scale, weight_decay;
    NamedTensors state;
  };

  /// Adds a parameter that is new. One without a name of its own gets its position.
  Item& item_of(const Parameter& parameter);

  std::vector<Item> items_;
  double learning_rate_ = 0, weight_decay_;
};

}  // namespace spool::optim

// Private: a moving average of a network's parameters and buffers. Its decay warms up as TensorFlow's does.
#pragma once

#include <spool/nn/module.hpp>

namespace spool::detail {

class Average {
 public:
  Average(nn::Module& network, double decay);

  /// After each step, from 1. The first step's weights are copied, and so are counters.
  void update(int64_t step);
  /// Gives the network the average, or its own weights back.
  void show(bool on);

  /// The average, while it is not shown.
  NamedTensors state() const;
  void load_state(const NamedTensors& state);

 private:
  NamedTensors live() const;

  nn::Module& network_;
  double decay_;
  bool warms_up_ = true;
  NamedTensors others_;  // those of the two that the network does not have
  bool shown_ = false;
};

}  // namespace spool::detail

#include <spool/training/average.hpp>

#include <spool/core/math.hpp>
#include <utility>

namespace spool::detail {

Average::Average(nn::Module& network, double decay) : network_(network), share_(static_cast<float>(1 - decay)) {
  require(0 <= decay && decay < 1, "Trainer", "`ema` must be from 0 to below 1, such as 0.999, not ", decay, ".");
  update(true);
}

NamedTensors Average::live() const {
  NamedTensors tensors = network_.buffers();
  for (const Parameter& parameter : network_.parameters()) tensors[parameter.name()] = parameter.value();
  return tensors;
}

void Average::update(bool first) {
  for (const auto& [name, value] : live()) {
    Tensor& mean = others_[name];
    if (first || !is_float(value.dtype())) {
      mean = value.clone();
    } else {
      mean += (value - mean) * share_;
    }
  }
}

void Average::show(bool on) {
  if (on == std::exchange(shown_, on)) return;
  NamedTensors own = live();
  network_.load_buffers(others_);
  for (const Parameter& parameter : network_.parameters()) parameter.set_value(std::move(others_.at(parameter.name())));
  others_ = std::move(own);
}

void Average::load_state(const NamedTensors& state) {
  for (auto& [name, mean] : others_)
    mean = state_entry("the average", state, name, mean.shape()).to(mean.device()).clone();
}

}  // namespace spool::detail

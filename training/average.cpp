#include <spool/training/average.hpp>

#include <spool/core/math.hpp>
#include <spool/core/wording.hpp>
#include <utility>

namespace spool::detail {

constexpr const char* warm_up_mark = "(warms up)";

Average::Average(nn::Module& network, double decay) : network_(network), decay_(decay) {
  require(0 <= decay && decay < 1, "Trainer", wording::option("ema"), " must be from 0 to below 1, such as 0.999, not ",
          decay, ".");
  update(1);
}

NamedTensors Average::live() const {
  NamedTensors tensors = network_.buffers();
  for (const Parameter& parameter : network_.parameters()) tensors[parameter.name()] = parameter.value();
  return tensors;
}

void Average::update(int64_t step) {
  const double warm = static_cast<double>(1 + step) / static_cast<double>(10 + step);
  const auto share = static_cast<float>(1 - (warms_up_ ? std::min(decay_, warm) : decay_));
  for (const auto& [name, value] : live()) {
    Tensor& mean = others_[name];
    if (step == 1 || !is_float(value.dtype())) {
      mean = value.clone();
    } else {
      mean += (value - mean) * share;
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

// A checkpoint without the mark is of a run that began with the full decay, and goes on so.
NamedTensors Average::state() const {
  NamedTensors state = others_;
  if (warms_up_) state[warm_up_mark] = Tensor::zeros({}, DType::uint8, Device::cpu());
  return state;
}

void Average::load_state(const NamedTensors& state) {
  warms_up_ = state.contains(warm_up_mark);
  for (auto& [name, mean] : others_)
    mean = state_entry("the average", state, name, mean.shape()).to(mean.device()).clone();
}

}  // namespace spool::detail

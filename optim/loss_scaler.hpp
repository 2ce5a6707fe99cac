// Dynamic loss scaling, which keeps small gradients from vanishing in float16.
#pragma once

#include <spool/autograd/ops.hpp>
#include <spool/core/layer_math.hpp>

namespace spool::optim {

struct LossScalerOptions {
  float initial_scale = 65536;
  int growth_interval = 2000;  // steps without an overflow, after which the scale doubles
};

/// An overflow skips the step and halves the scale, which stays from 2^-14 to 2^24. The device decides all this, so the
/// host never waits for it. PyTorch's GradScaler:
///
///   tape.backward(scaler.scale(loss));
///   optimizer.step(scaler.unscale(parameters));
class LossScaler {
 public:
  explicit LossScaler(LossScalerOptions options = {})
      : interval_(static_cast<float>(options.growth_interval)),
        scale_(Tensor::from({}, {options.initial_scale})),
        streak_(Tensor::from({}, {0.0F})),
        skipped_(Tensor::from({}, {0.0F})) {
    detail::require(options.initial_scale > 0 && 0 < options.growth_interval && options.growth_interval <= 1 << 24,
                    "LossScaler", "the initial scale must be positive, and the growth interval from 1 to 2^24.");
  }

  LossScaler(const LossScaler& other) : interval_(other.interval_) { load_state(other.state()); }
  LossScaler& operator=(const LossScaler& other) {
    interval_ = other.interval_;
    load_state(other.state());
    return *this;
  }

  Variable scale(const Variable& loss) {
    move_to(loss.value().device());
    return loss * scale_.clone();  // `unscale` changes it, perhaps before another backward pass
  }

  /// Divides the gradients by the scale, and sets the next step's. Returns a scalar: 1 if all are finite, else 0.
  Tensor unscale(const Parameters& parameters) {
    if (!parameters.empty()) move_to(parameters[0].value().device());
    Tensor finite = Tensor::full({}, 1, scale_.device());
    for (const Parameter& parameter : parameters) {
      Tensor gradient = parameter.gradient();
      parameter.zero_grad();  // so that its memory can be reused
      if (gradient.defined()) parameter.set_gradient(detail::unscale(std::move(gradient), scale_, finite));
    }
    // The state changes in place, so that a captured step finds it where it left it.
    streak_ += 1;
    streak_ *= finite;
    const Tensor grows = map(detail::Function::at_least, streak_, interval_);
    streak_ -= streak_ * grows;
    scale_ *= map(detail::Function::maximum, finite, 0.5F) + grows;  // 0.5, 1 or 2
    update(detail::Function::minimum, scale_, 0x1p24F);
    update(detail::Function::maximum, scale_, 0x1p-14F);
    skipped_ -= finite - 1;
    return finite;
  }

  /// These two wait for the device.
  float current_scale() const { return scale_.item(); }
  int64_t skipped_steps() const { return static_cast<int64_t>(skipped_.item()); }

  NamedTensors state() const {
    return {{"scale", scale_.clone()}, {"streak", streak_.clone()}, {"skipped", skipped_.clone()}};
  }
  void load_state(const NamedTensors& state) {
    const auto entry = [&](const char* name) { return detail::state_entry("LossScaler", state, name, {}).clone(); };
    std::tie(scale_, streak_, skipped_) = std::tuple(entry("scale"), entry("streak"), entry("skipped"));
  }

 private:
  void move_to(Device device) {
    for (Tensor* tensor : {&scale_, &streak_, &skipped_}) *tensor = tensor->to(device);
  }

  float interval_;
  Tensor scale_, streak_, skipped_;
};

}  // namespace spool::optim

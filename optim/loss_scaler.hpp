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

  Variable scale(const Variable& loss) {
    move_to(loss.value().device());
    return loss * scale_;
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
    const Tensor streak = (streak_ + 1) * finite, grows = map(detail::Function::at_least, streak, interval_);
    const Tensor factor = (finite + 1) / 2 + grows;  // 0.5, 1 or 2
    scale_ = clamp(scale_ * factor, 0x1p-14F, 0x1p24F);
    streak_ = streak - streak * grows;
    skipped_ = skipped_ - (finite - 1);
    return finite;
  }

  /// These two wait for the device.
  float current_scale() const { return scale_.item(); }
  int64_t skipped_steps() const { return static_cast<int64_t>(skipped_.item()); }

  NamedTensors state() const { return {{"scale", scale_}, {"streak", streak_}, {"skipped", skipped_}}; }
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

// The optimizers' steps and loss scaling.
#pragma once

#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void unscale(int64_t size, const float* scale, float* gradient, float* finite) {
  const auto flaws = [=](int64_t i, int64_t count) {
    const Packet g = load(gradient + i, count) / *scale;
    store(gradient + i, g, count);
    return g * 0.0F;  // NaN unless g is finite
  };
  if (reduce_row<Sum>(size, flaws) != 0) *finite = 0;
}

inline void sgd(const Sgd& step, int64_t size, const float* gradient, float* velocity, float* weights) {
  if (step.proceed != nullptr && *step.proceed == 0) return;
  const auto rate = static_cast<float>(*step.rate.base * step.rate.scale);
  parallel_packets(size, [=](int64_t i, int64_t count) {
    const Packet w = load(weights + i, count);
    Packet g = madd(step.weight_decay, w, load(gradient + i, count));
    if (velocity != nullptr) {
      const Packet v = step.momentum * load(velocity + i, count) + g;
      store(velocity + i, v, count);
      g = step.nesterov ? madd(step.momentum, v, g) : v;
    }
    store(weights + i, madd(-rate, g, w), count);
  });
}

inline void adam(const Adam& step, int64_t size, const float* gradient, float* mean, float* square, float* weights) {
  if (step.proceed != nullptr && *step.proceed == 0) return;
  const auto number = static_cast<double>(++*step.steps), rate = *step.rate.base * step.rate.scale;
  const auto shrink = static_cast<float>(1 - rate * step.decoupled_decay);
  const auto step_size = static_cast<float>(rate / (1 - __builtin_pow(step.beta1, number)));
  const auto correction = static_cast<float>(__builtin_sqrt(1 - __builtin_pow(step.beta2, number)));
  const auto take_mean = static_cast<float>(1 - step.beta1), take_square = static_cast<float>(1 - step.beta2);
  const auto keep_square = static_cast<float>(step.beta2);
  parallel_packets(size, [=](int64_t i, int64_t count) {
    const Packet w = load(weights + i, count), old = load(mean + i, count);
    const Packet g = madd(step.weight_decay, w, load(gradient + i, count));
    const Packet m = madd(take_mean, g - old, old);
    const Packet v = madd(take_square * g, g, keep_square * load(square + i, count));
    store(mean + i, m, count);
    store(square + i, v, count);
    store(weights + i, shrink * w - step_size * m / (sqrt(v) / correction + step.epsilon), count);
  });
}

}  // namespace spool::cpu::SPOOL_ISA

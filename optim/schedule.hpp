// Learning-rate schedules. Each is a function of the step alone, so it has no state to save:
//   optimizer.set_learning_rate(schedule(step));
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <vector>

namespace spool::optim {

/// The learning rate at a step, counted from 0.
using Schedule = std::function<double(int64_t)>;

inline Schedule constant_schedule(double rate) {
  return [=](int64_t) { return rate; };
}

/// The rate is multiplied by `gamma` at each milestone. PyTorch's MultiStepLR.
inline Schedule step_schedule(double rate, std::vector<int64_t> milestones, double gamma = 0.1) {
  return [=, milestones = std::move(milestones)](int64_t step) {
    return rate *
           std::pow(gamma, std::count_if(milestones.begin(), milestones.end(), [=](int64_t at) { return at <= step; }));
  };
}

/// Half a cosine wave, from `rate` to 0 at `steps`. PyTorch's CosineAnnealingLR.
inline Schedule cosine_schedule(double rate, int64_t steps) {
  return [=](int64_t step) {
    return step >= steps
               ? 0
               : rate * (1 + std::cos(std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps))) / 2;
  };
}

/// Scales the first `steps` rates of a schedule by 1 / steps, 2 / steps, ..., 1.
inline Schedule with_warmup(Schedule schedule, int64_t steps) {
  return [=, schedule = std::move(schedule)](int64_t step) {
    return schedule(step) * (step < steps ? static_cast<double>(step + 1) / static_cast<double>(steps) : 1);
  };
}

}  // namespace spool::optim

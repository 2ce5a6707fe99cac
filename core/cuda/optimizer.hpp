// The optimizers' steps and loss scaling. Each parameter is a job, so all of them share a launch.
#pragma once

#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/jobs.hpp>

namespace spool::cuda {

struct UnscaleJob {
  int64_t items;
  const float* scale;
  float *gradient, *finite;

  __device__ void operator()(const Share& share) const {
    share.for_items([&](int64_t i) {
      if (!std::isfinite(gradient[i] /= *scale)) *finite = 0;  // all who write, write the same
    });
  }
};

inline void unscale(int64_t size, const float* scale, float* gradient, float* finite) {
  add_job(UnscaleJob{size, scale, gradient, finite}, {.reads = {scale}, .writes = {gradient}, .flags = {finite}});
}

struct LiveRate {
  Live<double> base;
  double scale;

  static LiveRate of(const Rate& rate) { return {live_number(rate.base), rate.scale}; }
  __device__ double get() const { return base.get() * scale; }
};

struct SgdJob {
  int64_t items;
  LiveRate rate;
  float momentum, weight_decay;
  bool nesterov;
  const float *proceed, *gradient;
  float *velocity, *weights;

  __device__ void operator()(const Share& share) const {
    if (proceed != nullptr && *proceed == 0) return;
    const auto step = static_cast<float>(rate.get());
    share.for_items([&](int64_t i) {
      const float w = weights[i];
      float g = gradient[i] + weight_decay * w;
      if (velocity != nullptr) {
        const float v = velocity[i] = momentum * velocity[i] + g;
        g = nesterov ? g + momentum * v : v;
      }
      weights[i] = w - step * g;
    });
  }
};

inline void sgd(const Sgd& step, int64_t size, const float* gradient, float* velocity, float* weights) {
  add_job(SgdJob{size, LiveRate::of(step.rate), step.momentum, step.weight_decay, step.nesterov, step.proceed, gradient,
                 velocity, weights},
          {.reads = {step.proceed, gradient}, .writes = {velocity, weights}});
}

struct AdamJob {
  int64_t items;
  LiveRate rate;
  double decoupled_decay;
  float take_mean, take_square, keep_square, log_beta1, log_beta2, epsilon, weight_decay;
  const float *proceed, *gradient;
  float *mean, *square, *weights;
  int64_t* steps;

  __device__ void operator()(const Share& share) const {
    if (proceed != nullptr && *proceed == 0) return;
    const int64_t number = *steps + 1;
    // 1 - beta^n = -expm1(n log beta), which float32 can compute accurately.
    const float step = static_cast<float>(rate.get()) / -expm1f(static_cast<float>(number) * log_beta1);
    const float correction = sqrtf(-expm1f(static_cast<float>(number) * log_beta2));
    const auto shrink = static_cast<float>(1 - rate.get() * decoupled_decay);
    share.for_items([&](int64_t i) {
      const float w = weights[i], g = gradient[i] + weight_decay * w;
      const float m = mean[i] + take_mean * (g - mean[i]), v = keep_square * square[i] + take_square * g * g;
      mean[i] = m;
      square[i] = v;
      weights[i] = shrink * w - step * m / (sqrtf(v) / correction + epsilon);
    });
    if (finishes_last(share.counter, share.blocks) && threadIdx.x == 0) *steps = number;
  }
};

inline void adam(const Adam& step, int64_t size, const float* gradient, float* mean, float* square, float* weights) {
  const AdamJob job{.items = size,
                    .rate = LiveRate::of(step.rate),
                    .decoupled_decay = step.decoupled_decay,
                    .take_mean = static_cast<float>(1 - step.beta1),
                    .take_square = static_cast<float>(1 - step.beta2),
                    .keep_square = static_cast<float>(step.beta2),
                    .log_beta1 = static_cast<float>(std::log(step.beta1)),
                    .log_beta2 = static_cast<float>(std::log(step.beta2)),
                    .epsilon = step.epsilon,
                    .weight_decay = step.weight_decay,
                    .proceed = step.proceed,
                    .gradient = gradient,
                    .mean = mean,
                    .square = square,
                    .weights = weights,
                    .steps = step.steps};
  add_job(job, {.reads = {step.proceed, gradient}, .writes = {mean, square, weights, step.steps}});
}

}  // namespace spool::cuda

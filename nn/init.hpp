// Initial values for weights, drawn from this thread's generator.
#pragma once

#include <cmath>
#include <spool/core/random.hpp>

namespace spool::nn {

/// Uniform within +-1 / sqrt(fan): PyTorch's default for dense and convolutional layers, with their fan-in.
inline Tensor fan_uniform(const Shape& shape, int64_t fan) {
  const float bound = 1 / std::sqrt(static_cast<float>(fan));
  return uniform(shape, -bound, bound);
}

/// Uniform with variance 2 / (rows + columns) (Glorot and Bengio, 2010).
inline Tensor xavier_uniform(int64_t rows, int64_t columns) {
  const float bound = std::sqrt(6 / static_cast<float>(rows + columns));
  return uniform({rows, columns}, -bound, bound);
}

/// Normal with variance 2 / fan (He et al., 2015), for layers that a ReLU follows.
inline Tensor kaiming_normal(const Shape& shape, int64_t fan) {
  return normal(shape, 0, std::sqrt(2 / static_cast<float>(fan)));
}

}  // namespace spool::nn

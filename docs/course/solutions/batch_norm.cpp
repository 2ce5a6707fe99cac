// Chapter 4: the gradient of batch norm.
#include "../exercises.hpp"

namespace course {

/// For one feature. y is the normalised output, and s is what the forward pass divided by.
Numbers batch_norm_gradient(const Numbers& y, const Numbers& dy, float s) {
  Numbers dx(y.size());
  const auto count = static_cast<float>(y.size());
  float level = 0;
  float slope = 0;
  for (size_t j = 0; j < y.size(); ++j) {
    level += dy[j] / count;
    slope += dy[j] * y[j] / count;
  }
  for (size_t i = 0; i < y.size(); ++i) dx[i] = (dy[i] - level - y[i] * slope) / s;
  return dx;
}

}  // namespace course

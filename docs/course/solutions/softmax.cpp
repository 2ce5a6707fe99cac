// Chapter 4: the gradient of softmax.
#include "../exercises.hpp"

namespace course {

/// From the probabilities p and their gradient, that of the logits.
Numbers softmax_gradient(const Numbers& p, const Numbers& dp) {
  Numbers dz(p.size());
  float expected = 0;
  for (size_t j = 0; j < p.size(); ++j) expected += dp[j] * p[j];
  for (size_t i = 0; i < p.size(); ++i) dz[i] = p[i] * (dp[i] - expected);
  return dz;
}

}  // namespace course

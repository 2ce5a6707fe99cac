// Chapter 4: the gradient of softmax.
#include "../exercises.hpp"

namespace course {

/// From the probabilities p and their gradient, that of the logits.
Numbers softmax_gradient(const Numbers& p, const Numbers& dp) {
  Numbers dz(p.size());
  // Your turn: fill dz.
  return dz;
}

}  // namespace course

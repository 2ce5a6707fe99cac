// Chapter 4: the gradient of batch norm.
#include "../exercises.hpp"

namespace course {

/// For one feature. y is the normalised output, and s is what the forward pass divided by.
Numbers batch_norm_gradient(const Numbers& y, const Numbers& dy, float s) {
  Numbers dx(y.size());
  // Your turn: fill dx.
  return dx;
}

}  // namespace course

// Chapter 2: a rule, and the backward pass.
#include "../exercises.hpp"

namespace course {

size_t PlainTape::divide(size_t a, size_t b) {
  const size_t c = make(values[a] / values[b]);
  // Your turn: append the rule to `rules`. Capture `this` and the three indices by value.
  return c;
}

/// Afterwards, gradients[v] is the derivative of `result` with respect to v.
void PlainTape::backward(size_t result) {
  gradients[result] = 1;
  // Your turn: call the rules.
}

}  // namespace course

// Chapter 2: a rule, and the backward pass.
#include "../exercises.hpp"

namespace course {

size_t PlainTape::divide(size_t a, size_t b) {
  const size_t c = make(values[a] / values[b]);
  rules.emplace_back([this, a, b, c] {
    gradients[a] += gradients[c] / values[b];
    gradients[b] -= gradients[c] * values[c] / values[b];
  });
  return c;
}

/// Afterwards, gradients[v] is the derivative of `result` with respect to v.
void PlainTape::backward(size_t result) {
  gradients[result] = 1;
  for (size_t count = rules.size(); count > 0; --count) rules[count - 1]();
}

}  // namespace course

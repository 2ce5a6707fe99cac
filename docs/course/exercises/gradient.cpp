// Chapter 1: a backward pass by hand.
#include "../exercises.hpp"

namespace course {

/// The derivatives of y = exp(x * w) * x + w.
Derivatives formula_gradient(double x, double w) {
  const double a = x * w, b = std::exp(a);  // then c = b * x, and y = c + w
  Derivatives result;
  // Your turn: start from dy = 1, and apply the rules of the four ops from the last to the first.
  return result;
}

}  // namespace course

// Chapter 1: a backward pass by hand.
#include "../exercises.hpp"

namespace course {

/// The derivatives of y = exp(x * w) * x + w.
Derivatives formula_gradient(double x, double w) {
  const double a = x * w, b = std::exp(a);  // then c = b * x, and y = c + w
  Derivatives result;
  const double dy = 1, dc = dy;
  result.dw += dy;
  const double db = dc * x;
  result.dx += dc * b;
  const double da = db * b;
  result.dx += da * w;
  result.dw += da * x;
  return result;
}

}  // namespace course

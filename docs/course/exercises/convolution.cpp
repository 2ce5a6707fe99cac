// Chapter 5: the gradient of a convolution's weights.
#include "../exercises.hpp"

namespace course {

/// For one picture x of one channel, and one filter of 3x3. dy has two rows and two columns fewer than x.
Matrix filter_gradient(const Matrix& x, const Matrix& dy) {
  Matrix dw{3, 3};
  // Your turn: add up dw, which starts as zeros.
  return dw;
}

}  // namespace course

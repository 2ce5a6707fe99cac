// Chapter 5: the gradient of a convolution's weights.
#include "../exercises.hpp"

namespace course {

/// For one picture x of one channel, and one filter of 3x3. dy has two rows and two columns fewer than x.
Matrix filter_gradient(const Matrix& x, const Matrix& dy) {
  Matrix dw{3, 3};
  for (int r = 0; r < dy.rows; ++r)
    for (int c = 0; c < dy.columns; ++c)
      for (int i = 0; i < 3; ++i)
        for (int j = 0; j < 3; ++j) dw(i, j) += dy(r, c) * x(r + i, c + j);
  return dw;
}

}  // namespace course

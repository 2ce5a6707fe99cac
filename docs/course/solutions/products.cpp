// Chapter 3: the gradients of a dense layer.
#include "../exercises.hpp"

namespace course {

/// For Y = X W + b, where w is (K, N) and dy is (M, N).
DenseGradients dense_gradients(const Matrix& w, const Matrix& dy) {
  DenseGradients result{.dx = {dy.rows, w.rows}, .db = Numbers(w.columns)};
  for (int i = 0; i < dy.rows; ++i) {
    for (int j = 0; j < dy.columns; ++j) {
      result.db[j] += dy(i, j);
      for (int k = 0; k < w.rows; ++k) result.dx(i, k) += dy(i, j) * w(k, j);
    }
  }
  return result;
}

}  // namespace course

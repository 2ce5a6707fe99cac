// Chapter 3: the gradients of a dense layer.
#include "../exercises.hpp"

namespace course {

/// For Y = X W + b, where w is (K, N) and dy is (M, N).
DenseGradients dense_gradients(const Matrix& w, const Matrix& dy) {
  DenseGradients result{.dx = {dy.rows, w.rows}, .db = Numbers(w.columns)};
  // Your turn: add up result.dx and result.db, which start as zeros.
  return result;
}

}  // namespace course

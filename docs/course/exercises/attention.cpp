// Chapter 7: causal attention.
#include "../exercises.hpp"

namespace course {

/// q, k and v have a row for each position. The check's scores are large enough to overflow a careless softmax.
Matrix causal_attention(const Matrix& q, const Matrix& k, const Matrix& v) {
  Matrix out{v.rows, v.columns};
  // Your turn: add up out, which starts as zeros.
  return out;
}

}  // namespace course

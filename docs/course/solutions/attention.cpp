// Chapter 7: causal attention.
#include "../exercises.hpp"

namespace course {

/// q, k and v have a row for each position. The check's scores are large enough to overflow a careless softmax.
Matrix causal_attention(const Matrix& q, const Matrix& k, const Matrix& v) {
  Matrix out{v.rows, v.columns};
  for (int i = 0; i < q.rows; ++i) {
    Numbers p(i + 1);
    for (int j = 0; j <= i; ++j)
      for (int c = 0; c < q.columns; ++c) p[j] += q(i, c) * k(j, c) / std::sqrt(static_cast<float>(q.columns));
    const float largest = *std::max_element(p.begin(), p.end());
    float total = 0;
    for (float& weight : p) total += weight = std::exp(weight - largest);
    for (int j = 0; j <= i; ++j)
      for (int c = 0; c < v.columns; ++c) out(i, c) += p[j] / total * v(j, c);
  }
  return out;
}

}  // namespace course

// The functions that the exercises define, and the types that they use.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace course {

using Numbers = std::vector<float>;

/// Element (i, j) is numbers[i * columns + j], and m(i, j) for short.
struct Matrix {
  int rows, columns;
  Numbers numbers = Numbers(static_cast<size_t>(rows) * columns);  // zeros

  float& operator()(int i, int j) { return numbers[i * columns + j]; }
  float operator()(int i, int j) const { return numbers[i * columns + j]; }
};

struct Derivatives {
  double dx = 0, dw = 0;
};
Derivatives formula_gradient(double x, double w);

/// A value is an index into `values` and `gradients`.
struct PlainTape {
  std::vector<double> values, gradients;
  std::vector<std::function<void()>> rules;

  size_t make(double value) {
    values.push_back(value);
    gradients.push_back(0);
    return values.size() - 1;
  }
  size_t divide(size_t a, size_t b);
  void backward(size_t result);
};

struct DenseGradients {
  Matrix dx;
  Numbers db;
};
DenseGradients dense_gradients(const Matrix& w, const Matrix& dy);

Numbers softmax_gradient(const Numbers& p, const Numbers& dp);
Numbers batch_norm_gradient(const Numbers& y, const Numbers& dy, float s);
Matrix filter_gradient(const Matrix& x, const Matrix& dy);

struct AdamState {
  double w, m = 0, v = 0;
  int t = 0;  // the steps taken
};
void adam_step(AdamState& state, double g, double rate);

Matrix causal_attention(const Matrix& q, const Matrix& k, const Matrix& v);

/// Calls task(0) to task(count - 1), once each, in any order.
using ParallelFor = std::function<void(size_t count, const std::function<void(size_t)>& task)>;
float steady_sum(const Numbers& x, const ParallelFor& parallel_for);

}  // namespace course

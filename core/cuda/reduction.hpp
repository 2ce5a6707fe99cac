// Sums and maxima, softmax and cross-entropy.
#pragma once

#include <spool/core/cuda/tiles.hpp>

namespace spool::cuda {

template <class Join, int N>
void reduce_with(const Axis& axis, In x, float* out) {
  const Tiles tiles({axis.outer, axis.length, axis.inner / N}, 4, N == 1 ? 32 : 8);
  launch_sum(tiles, N, [=] __device__(const Place& at, const Meeting& meeting) {
    Vector<N> total = repeat<N>(Join::start);
    SPOOL_UNROLL_FOUR
    for (int64_t row = at.first; row < at.last; row += at.step) {
      const Vector<N> values = load<N>(x, (at.outer * axis.length + row) * axis.inner + at.column * N);
      each<N>([&](int k) { total[k] = Join::join(total[k], values[k]); });
    }
    if (tiles.join_all<Join>(at, meeting, total)) store({out}, at.outer * axis.inner + at.column * N, total);
  });
}

inline void reduce(Reduction reduction, const Axis& axis, In x, float* out) {
  const auto sum = axis.inner % 8 == 0 ? reduce_with<Sum, 8> : reduce_with<Sum, 1>;
  (reduction == Reduction::sum ? sum : reduce_with<Max, 1>)(axis, x, out);
}

/// What a softmax needs of a row: its maximum, and the sum of exp(x - maximum).
struct Exponentials {
  float peak, total;

  __device__ Exponentials(const Tiles& tiles, const Place& at, In x) {
    const int64_t row = at.outer * tiles.rows;
    peak = tiles.join_rows<Max>(at, [&](int64_t i) { return read(x, row + i); });
    total = tiles.join_rows<Sum>(at, [&](int64_t i) { return expf(read(x, row + i) - peak); });
  }
};

inline void softmax(int64_t rows, int64_t columns, bool logarithm, In x, float* y) {
  const Tiles tiles({rows, columns, 1}, 0);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const Exponentials row(tiles, at, x);
    for (int64_t i = at.outer * columns + at.first; i < at.outer * columns + at.last; i += at.step) {
      const float shifted = read(x, i) - row.peak;
      y[i] = logarithm ? shifted - logf(row.total) : expf(shifted) / row.total;
    }
  });
}

inline void cross_entropy(const CrossEntropy& problem, float* loss, float* totals) {
  const int64_t rows = problem.rows, classes = problem.classes;
  const Scratch space(rows * 4);
  float* losses = problem.each ? loss : static_cast<float*>(space.data());
  Fault* fault = context().fault;
  const Tiles each_row({rows, classes, 1}, 0), all_rows({1, rows, 1}, 0);
  launch(each_row.threads(), [=] __device__(int64_t thread) {
    const Place at = each_row.place(thread);
    const Exponentials row(each_row, at, problem.logits);
    const auto logit = [&](int64_t i) { return read(problem.logits, at.outer * classes + i); };
    const float sum = problem.smoothing != 0 ? each_row.join_rows<Sum>(at, logit) : 0;
    if (!at.leads) return;
    const int64_t label = problem.labels[at.outer];
    losses[at.outer] = totals[at.outer] = 0;
    if (label == problem.ignore) return;
    if (label < 0 || label >= classes) {
      *fault = {Fault::Kind::label, label, classes};
      return;
    }
    float expected = logit(label);
    if (problem.smoothing != 0) expected += problem.smoothing * (sum / static_cast<float>(classes) - expected);
    totals[at.outer] = row.peak + logf(row.total);
    losses[at.outer] = (row.peak - expected) + logf(row.total);
  });
  launch(all_rows.threads(), [=] __device__(int64_t thread) {
    const Place at = all_rows.place(thread);
    const float sum = all_rows.join_rows<Sum>(at, [&](int64_t row) { return losses[row]; });
    const float counted =
        all_rows.join_rows<Sum>(at, [&](int64_t row) { return problem.labels[row] == problem.ignore ? 0.0F : 1.0F; });
    if (!at.leads) return;
    totals[rows] = counted;
    if (!problem.each) *loss = counted > 0 ? sum / counted : 0;
  });
}

inline void cross_entropy_gradient(const CrossEntropy& problem, const float* totals, const float* dloss, Out dlogits) {
  for_each(problem.rows * problem.classes, [=] __device__(int64_t i) {
    const int64_t row = i / problem.classes, label = problem.labels[row];
    const float target = problem.smoothing / static_cast<float>(problem.classes) +
                         (i - row * problem.classes == label ? 1 - problem.smoothing : 0);
    const bool counts = label != problem.ignore && 0 <= label && label < problem.classes;
    write(dlogits, i,
          counts ? (problem.each ? dloss[row] : *dloss / totals[problem.rows]) *
                       (expf(read(problem.logits, i) - totals[row]) - target)
                 : 0);
  });
}

}  // namespace spool::cuda

// Layer normalisation. A group of threads takes each row.
#pragma once

#include <spool/core/cuda/tiles.hpp>

namespace spool::cuda {

inline void layer_norm(const LayerNorm& norm, const float* bias, Out y, float* statistics) {
  const Tiles tiles({norm.rows, norm.columns, 1}, 0);
  const float share = 1 / static_cast<float>(norm.columns);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const auto x = [&](int64_t i) { return read(norm.x, at.outer * norm.columns + i); };
    const float mean = norm.centred ? share * tiles.join_rows<Sum>(at, x) : 0;
    const float squares = tiles.join_rows<Sum>(at, [&](int64_t i) { return (x(i) - mean) * (x(i) - mean); });
    const float inverse = rsqrtf(share * squares + norm.epsilon);
    if (at.leads) statistics[2 * at.outer] = mean, statistics[2 * at.outer + 1] = inverse;
    for (int64_t i = at.first; i < at.last; i += at.step)
      write(y, at.outer * norm.columns + i, (x(i) - mean) * inverse * norm.weight[i] + (norm.centred ? bias[i] : 0));
  });
}

__device__ inline float normalized(const LayerNorm& norm, const float* statistics, int64_t row, int64_t column) {
  return (read(norm.x, row * norm.columns + column) - statistics[2 * row]) * statistics[2 * row + 1];
}

inline void layer_norm_gradient(const LayerNorm& norm, const float* statistics, In dy, float* dparameters, Out dx) {
  const Tiles columns({2, norm.rows, norm.columns}, 4), rows({norm.rows, norm.columns, 1}, 0);
  launch_sum(columns, 1, [=] __device__(const Place& at, const Meeting& meeting) {
    Vector<1> total{};
    for (int64_t row = at.first; row < at.last; row += at.step) {
      total[0] +=
          read(dy, row * norm.columns + at.column) * (at.outer == 0 ? normalized(norm, statistics, row, at.column) : 1);
    }
    if (columns.join_all<Sum>(at, meeting, total)) dparameters[at.outer * norm.columns + at.column] = total[0];
  });
  const float share = 1 / static_cast<float>(norm.columns);
  launch(rows.threads(), [=] __device__(int64_t thread) {
    const Place at = rows.place(thread);
    const auto u = [&](int64_t i) { return normalized(norm, statistics, at.outer, i); };
    const auto g = [&](int64_t i) { return read(dy, at.outer * norm.columns + i) * norm.weight[i]; };
    const float level = norm.centred ? share * rows.join_rows<Sum>(at, g) : 0;
    const float slope = share * rows.join_rows<Sum>(at, [&](int64_t i) { return g(i) * u(i); });
    for (int64_t i = at.first; i < at.last; i += at.step)
      write(dx, at.outer * norm.columns + i, (g(i) - level - slope * u(i)) * statistics[2 * at.outer + 1]);
  });
}

}  // namespace spool::cuda

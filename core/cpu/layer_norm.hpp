// Layer normalisation. A row stays in L1 between the passes that sum it and the pass that writes it.
#pragma once

#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void layer_norm(const LayerNorm& norm, const float* bias, Out ys, float* statistics) {
  const int64_t columns = norm.columns;
  const float* weight = norm.weight;
  parallel_rows(norm.rows, columns, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const In x = norm.x + row * columns;
      const Out y = ys + row * columns;
      const float mean = norm.centred ? reduce_row<Sum>(x, columns) / static_cast<float>(columns) : 0;
      const float squares = reduce_row<Sum>(columns, [=](int64_t i, int64_t n) {
        const Packet centred = load(x + i, n) - mean;
        return centred * centred;
      });
      const float inverse = 1 / __builtin_sqrtf(squares / static_cast<float>(columns) + norm.epsilon);
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = inverse;
      for_packets(columns, [=](int64_t i, int64_t n) SPOOL_INLINE {
        store(y + i,
              madd((load(x + i, n) - mean) * inverse, load(weight + i, n), bias != nullptr ? load(bias + i, n) : zero),
              n);
      });
    }
  });
}

/// With the normalised row u and g = dy * weight: dx = (g - mean(g) - u * mean(g * u)) / deviation.
inline void layer_norm_gradient(const LayerNorm& norm, const float* statistics, In dys, float* dparameters, Out dxs) {
  const int64_t columns = norm.columns, chunk = max(32, rows_per_task(columns));
  const int64_t chunks = max(1, divide_up(norm.rows, chunk));
  const float *weight = norm.weight, share = 1 / static_cast<float>(columns);
  sum_of_chunks(chunks, 2 * columns, dparameters, [&](float* results) {
    parallel_for(chunks, [&](int64_t task) {
      float *dweight = results + task * 2 * columns, *dbias = dweight + columns;
      clear_numbers({dweight}, 2 * columns);
      for (int64_t row = task * chunk; row < min(norm.rows, (task + 1) * chunk); ++row) {
        const In x = norm.x + row * columns, dy = dys + row * columns;
        const Out dx = dxs + row * columns;
        const float mean = statistics[2 * row], inverse = statistics[2 * row + 1];
        const auto u = [=](int64_t i, int64_t n) SPOOL_INLINE { return (load(x + i, n) - mean) * inverse; };
        const auto g = [=](int64_t i, int64_t n) SPOOL_INLINE { return load(dy + i, n) * load(weight + i, n); };
        const float slope = share * reduce_row<Sum>(columns, [=](int64_t i, int64_t n) { return g(i, n) * u(i, n); });
        const float level = norm.centred ? share * reduce_row<Sum>(columns, g) : 0;
        for_packets(columns, [=](int64_t i, int64_t n) SPOOL_INLINE {
          store(dweight + i, madd(load(dy + i, n), u(i, n), load(dweight + i, n)), n);
          store(dbias + i, load(dy + i, n) + load(dbias + i, n), n);
          store(dx + i, (g(i, n) - level - slope * u(i, n)) * inverse, n);
        });
      }
    });
  });
}

}  // namespace spool::cpu::SPOOL_ISA

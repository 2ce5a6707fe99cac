// Sums and maxima, softmax and cross-entropy. A long sum is cut into chunks by its sizes alone, and the chunks'
// results are then summed in order, so any number of threads gives the same bits.
#pragma once

#include <spool/core/cpu/functions.hpp>

namespace spool::cpu::SPOOL_ISA {

constexpr float infinity = __builtin_inff();

struct Sum {
  static constexpr float start = 0;
  static Packet join(Packet a, Packet b) { return a + b; }
};

struct Max {
  static constexpr float start = -infinity;
  static Packet join(Packet a, Packet b) { return larger(a, b); }
};

template <class Join, int Half = lanes / 2>
SPOOL_INLINE inline float join_lanes(Packet x) {
  if constexpr (Half == 0) {
    return x[0];
  } else {
    return join_lanes<Join, Half / 2>(Join::join(x, shuffle<[](int lane) { return lane ^ Half; }>(x, x)));
  }
}

/// Joins the packets term(i, count) of a row of `size` floats into one number.
template <class Join, class Term>
SPOOL_INLINE inline float reduce_row(int64_t size, const Term& term) {
  const Packet start = repeat(Join::start);
  Packet total = start;
  for_packets(size, [&](int64_t i, int64_t count)
                        SPOOL_INLINE { total = Join::join(total, first_lanes(term(i, count), count, start)); });
  return join_lanes<Join>(total);
}

template <class Join>
float reduce_row(In x, int64_t size) {
  return reduce_row<Join>(size, [=](int64_t i, int64_t count) { return load(x + i, count); });
}

template <class Join>
void reduce_with(const Axis& axis, In x, float* out) {
  const int64_t length = axis.length, inner = axis.inner;
  const int64_t chunk = inner == 1 ? 4096 : 256, chunks = max(1, divide_up(length, chunk));
  const int64_t width = min(inner, shared_part(inner, 1024, 4 * cache_line, axis.outer * chunks));
  const int64_t strips = divide_up(inner, width);
  const Scratch<> partial(chunks > 1 ? axis.outer * chunks * inner : 0);
  float* results = chunks > 1 ? partial : out;
  parallel_rows(axis.outer * chunks * strips, min(length, chunk) * width, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int64_t part = task / strips, column = task % strips * width, first = part % chunks * chunk;
      const int64_t rows = min(chunk, length - first), columns = min(width, inner - column);
      In from = x + ((part / chunks * length + first) * inner + column);
      float* to = results + part * inner + column;
      if (inner == 1) {
        *to = reduce_row<Join>(from, rows);
        continue;
      }
      for_packets(columns, [&](int64_t i, int64_t count) { store(to + i, repeat(Join::start), count); });
      for (int64_t row = 0; row < rows; row += 8, from = from + 8 * inner) {  // several rows keep memory busier
        for_packets(columns, [=, some = min(8, rows - row)](int64_t i, int64_t count) SPOOL_INLINE {
          Packet total = load(to + i, count);
          for (int64_t r = 0; r < some; ++r) total = Join::join(total, load(from + (r * inner + i), count));
          store(to + i, total, count);
        });
      }
    }
  });
  if (chunks > 1) reduce_with<Join>({axis.outer, chunks, inner}, {partial}, out);
}

inline void reduce(Reduction reduction, const Axis& axis, In x, float* out) {
  reduction == Reduction::sum ? reduce_with<Sum>(axis, x, out) : reduce_with<Max>(axis, x, out);
}

/// Sums the results of `chunks` independent computations of `size` floats each, in order: compute(result) must write
/// chunk i to result + i * size.
template <class Compute>
void sum_of_chunks(int64_t chunks, int64_t size, float* out, const Compute& compute) {
  if (chunks == 1) return compute(out);
  const Scratch<> partial(chunks * size);
  compute(partial);
  reduce_with<Sum>({1, chunks, size}, {partial}, out);
}

/// The sum of exp(x - peak) over a row.
inline float sum_of_exponentials(In x, int64_t size, float peak) {
  return reduce_row<Sum>(size, [=](int64_t i, int64_t count) { return exp(load(x + i, count) - peak); });
}

inline void softmax(int64_t rows, int64_t columns, bool logarithm, In xs, float* ys) {
  parallel_rows(rows, 4 * columns, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const In x = xs + row * columns;
      const float peak = reduce_row<Max>(x, columns), total = sum_of_exponentials(x, columns, peak);
      const float log_total = __builtin_logf(total);
      for_packets(columns, [&](int64_t i, int64_t count) {
        const Packet shifted = load(x + i, count) - peak;
        store(ys + row * columns + i, logarithm ? shifted - log_total : exp(shifted) / total, count);
      });
    }
  });
}

inline void cross_entropy(const CrossEntropy& problem, float* loss, float* totals) {
  const int64_t rows = problem.rows, classes = problem.classes;
  const Scratch<> space(rows);
  float* losses = problem.each ? loss : space;
  parallel_rows(rows, 4 * classes, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      losses[row] = totals[row] = 0;
      if (problem.labels[row] == problem.ignore) continue;
      const In x = problem.logits + row * classes;
      const float peak = reduce_row<Max>(x, classes);
      const float log_total = __builtin_logf(sum_of_exponentials(x, classes, peak));
      float expected = load_one(x + problem.labels[row]);
      if (problem.smoothing != 0) {
        expected += problem.smoothing * (reduce_row<Sum>(x, classes) / static_cast<float>(classes) - expected);
      }
      totals[row] = peak + log_total;
      losses[row] = (peak - expected) + log_total;
    }
  });
  double sum = 0;
  double counted = 0;
  for (int64_t row = 0; row < rows; ++row) {
    sum += losses[row];
    counted += problem.labels[row] == problem.ignore ? 0 : 1;
  }
  totals[rows] = static_cast<float>(counted);
  if (!problem.each) *loss = counted > 0 ? static_cast<float>(sum / counted) : 0;
}

inline void cross_entropy_gradient(const CrossEntropy& problem, const float* totals, const float* dloss, Out dlogits) {
  const int64_t classes = problem.classes;
  const float spread = problem.smoothing / static_cast<float>(classes);
  parallel_rows(problem.rows, 2 * classes, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const In x = problem.logits + row * classes;
      const Out dx = dlogits + row * classes;
      if (problem.labels[row] == problem.ignore) {
        clear_numbers(dx, classes);
        continue;
      }
      const float scale = problem.each ? dloss[row] : *dloss / totals[problem.rows];
      for_packets(classes, [=, total = totals[row]](int64_t i, int64_t count) {
        store(dx + i, scale * (exp(load(x + i, count) - total) - spread), count);
      });
      const Packet right = exp(load(x + problem.labels[row], 1) - totals[row]);  // again, so that it is rounded once
      store(dx + problem.labels[row], scale * (right - spread - (1 - problem.smoothing)), 1);
    }
  });
}

}  // namespace spool::cpu::SPOOL_ISA

// The recurrences of LSTM and GRU layers, and row lookups. Each step is one product and one pass over the gates, for
// the sequences that have not ended. States are float32, so in 16-bit precisions these products are TF32.
#pragma once

#include <spool/core/cuda/elementwise.hpp>
#include <spool/core/cuda/products.hpp>
#include <spool/core/error.hpp>

namespace spool::cuda {

inline void take_rows(const Lookup& lookup, In table, float* out) {
  Fault* fault = context_of(device()).fault;
  for_each(lookup.count * lookup.columns, [=] __device__(int64_t i) {
    const int64_t row = lookup.indices[i / lookup.columns];
    if (row < -1 || row >= lookup.rows) *fault = {Fault::Kind::row, row, lookup.rows};
    out[i] = 0 <= row && row < lookup.rows ? read(table, row * lookup.columns + i % lookup.columns) : 0;
  });
}

/// Atomic additions would come in any order. Instead, the rows with one index are chained, and the first one's threads
/// add them up. Finding the chains takes count^2 comparisons, which is milliseconds for 100,000 rows.
inline void add_rows(const Lookup& lookup, In rows, Out table) {
  const int64_t count = lookup.count, columns = lookup.columns;
  if (count == 0) return;
  detail::require(count <= 1 << 24, "embedding", "a GPU takes up to 2^24 indices at once, not ", count, ".");
  const Scratch links(count * 8), marks(count);
  auto* next = links.data<int64_t>();
  auto* follows = marks.data<bool>();
  clear(follows, count);
  const Tiles tiles({count, count / 16, 1}, 0);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const int64_t i = thread / tiles.lanes;
    int64_t j = i + 1 + tiles.lane();  // each lane finds its nearest match
    while (j < count && lookup.indices[j] != lookup.indices[i]) j += tiles.lanes;
    j = i - static_cast<int64_t>(tiles.join<Max, 1>({static_cast<float>(i - j)})[0]);
    if (i >= count || tiles.lane() != 0) return;
    next[i] = j;
    if (j < count) follows[j] = true;
  });
  for_each(count * columns, [=] __device__(int64_t at) {
    const int64_t first = at / columns, column = at - first * columns, row = lookup.indices[first];
    if (follows[first] || row < 0 || row >= lookup.rows) return;
    float sum = read(table, row * columns + column);
    for (int64_t i = first; i < count; i = next[i]) sum += read(rows, i * columns + column);
    write(table, row * columns + column, sum);
  });
}

inline Precision recurrent_precision() {
  return current_precision() == Precision::fp32 ? Precision::fp32 : Precision::tf32;
}

inline void recur(const Recurrence& r, const float* bias, float* gates, float* hiddens, float* cells) {
  const int64_t h = r.hidden, width = (r.lstm ? 4 : 3) * h;
  const Scratch space(r.batch * width * 4);
  float* products = space.data();
  for (int64_t t = 0, before = 0, now = r.batch; t < r.steps; before = now, now += r.running[t++]) {
    run_product({1, r.running[t], h, width, false, true}, recurrent_precision(), hiddens + before * h, r.weights, false,
                {products});
    for_each(r.running[t] * h, [=] __device__(int64_t unit) {
      const int64_t i = unit / h, c = unit - i * h, old = before * h + unit, fresh = now * h + unit;
      float* gate = gates + (now - r.batch + i) * width + c;
      const auto recurrent = [&](int g) { return products[i * width + g * h + c] + bias[g * h + c]; };
      const float first = sigmoid(gate[0] + recurrent(0)), second = sigmoid(gate[h] + recurrent(1));
      if (r.lstm) {  // the first two are the input and forget gates
        const float candidate = tanhf(gate[2 * h] + recurrent(2)), output = sigmoid(gate[3 * h] + recurrent(3));
        const float cell = second * cells[old] + first * candidate;
        gate[2 * h] = candidate;
        gate[3 * h] = output;
        cells[fresh] = cell;
        hiddens[fresh] = output * tanhf(cell);
      } else {  // the reset and update gates
        const float term = recurrent(2), candidate = tanhf(gate[2 * h] + first * term), state = hiddens[old];
        gate[2 * h] = candidate;
        cells[fresh] = term;
        hiddens[fresh] = candidate + second * (state - candidate);
      }
      gate[0] = first;
      gate[h] = second;
    });
  }
}

inline void recur_gradient(const Recurrence& r, const float* gates, const float* hiddens, const float* cells,
                           const RecurrenceGradients& d) {
  const int64_t h = r.hidden, width = (r.lstm ? 4 : 3) * h;
  int64_t now = r.batch;
  for (int64_t t = 0; t < r.steps; ++t) now += r.running[t];
  for (int64_t t = r.steps - 1; t >= 0; --t) {
    now -= r.running[t];
    const int64_t before = t == 0 ? 0 : now - r.running[t - 1];
    for_each(r.running[t] * h, [=] __device__(int64_t unit) {
      const int64_t at = (now - r.batch + unit / h) * width + unit % h, old = before * h + unit, fresh = now * h + unit;
      const float first = gates[at], second = gates[at + h], candidate = gates[at + 2 * h];
      const float dh = d.hiddens[fresh], cell = cells[fresh];
      const auto slope = [](float s) { return s * (1 - s); };  // of a sigmoid whose value is s
      const auto give = [&](int g, float value) { d.gates[at + g * h] = d.products[at + g * h] = value; };
      if (r.lstm) {
        const float output = gates[at + 3 * h], squashed = tanhf(cell), previous = cells[old];
        const float dcell = dh * output * (1 - squashed * squashed) + d.cells[fresh];
        d.cells[old] += dcell * second;
        give(0, dcell * candidate * slope(first));
        give(1, dcell * previous * slope(second));
        give(2, dcell * first * (1 - candidate * candidate));
        give(3, dh * squashed * slope(output));
      } else {
        const float dcandidate = dh * (1 - second) * (1 - candidate * candidate), previous = hiddens[old];
        d.hiddens[old] += dh * second;
        give(0, dcandidate * cell * slope(first));
        give(1, dh * (previous - candidate) * slope(second));
        d.gates[at + 2 * h] = dcandidate;
        d.products[at + 2 * h] = dcandidate * first;
      }
    });
    run_product({1, r.running[t], width, h, false, false}, recurrent_precision(), d.products + (now - r.batch) * width,
                r.weights, true, {d.hiddens + before * h});
  }
}

}  // namespace spool::cuda

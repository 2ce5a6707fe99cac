// The recurrences of LSTM and GRU layers. Each step is one product and one pass over the gates, for the sequences that
// have not ended. A small step takes less time than two launches, so there one kernel does both, in float32. A large
// one goes to cuBLAS; states are float32, so in 16-bit precisions its products are TF32.
#pragma once

#include <spool/core/cuda/elementwise.hpp>
#include <spool/core/cuda/products.hpp>
#include <spool/core/cuda/tile_product.hpp>

namespace spool::cuda {

inline bool has_small_steps(const Recurrence& r) {
  return r.hidden % 8 == 0 && round_up(r.batch, 32) * r.hidden * 4 * r.hidden <= int64_t{1} << 27;
}

/// Where one step's rows lie.
struct RecurrentStep {
  bool lstm;
  Precision precision;  // of cuBLAS
  int64_t hidden, running;
  int64_t gates_row, old_row, fresh_row;  // the first of its gates, and of the states before and after it

  /// Step t, whose states begin at row `now`.
  RecurrentStep(const Recurrence& r, int64_t t, int64_t now)
      : lstm(r.lstm),
        precision(r.precision == Precision::fp32 ? Precision::fp32 : Precision::tf32),
        hidden(r.hidden),
        running(r.running[t]),
        gates_row(now - r.batch),
        old_row(t == 0 ? 0 : now - r.running[t - 1]),
        fresh_row(now) {}

  constexpr int64_t width() const { return (lstm ? 4 : 3) * hidden; }
};

struct StepForward : RecurrentStep {
  const float* bias;
  float *gates, *hiddens, *cells;

  /// Unit c of sequence i. product(g) is the old state times that gate's weights.
  template <class Product>
  __device__ void advance(int64_t i, int64_t c, const Product& product) const {
    const int64_t h = hidden, old = (old_row + i) * h + c, fresh = (fresh_row + i) * h + c;
    float* gate = gates + (gates_row + i) * width() + c;
    const auto recurrent = [&](int g) { return product(g) + bias[g * h + c]; };
    const float first = sigmoid(gate[0] + recurrent(0)), second = sigmoid(gate[h] + recurrent(1));
    if (lstm) {  // the first two are the input and forget gates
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
  }
};

/// A block has 32 sequences, and all the gates of 8 units.
inline void fused_step(const StepForward& step, const float* weights) {
  const int64_t h = step.hidden, across = h / 8;
  launch(divide_up(step.running, 32) * across * block_size, [=] __device__(int64_t thread) {
    const int64_t first = thread / block_size / across * 32, unit = thread / block_size % across * 8;
    const TileProduct<32> tile(h, [&](int side, int k) -> const float* {
      if (side == 0) return first + k < step.running ? step.hiddens + (step.old_row + first + k) * h : nullptr;
      return k / 8 * h < step.width() ? weights + (k / 8 * h + unit + k % 8) * h : nullptr;
    });
    const int i = static_cast<int>(threadIdx.x) / 8, c = static_cast<int>(threadIdx.x) % 8;
    if (first + i < step.running) step.advance(first + i, unit + c, [&](int g) { return tile(i, 8 * g + c); });
  });
}

inline void separate_step(const StepForward& step, const float* weights) {
  const int64_t h = step.hidden, width = step.width();
  const Scratch space(step.running * width * 4);
  float* products = space.data();
  run_product({1, step.running, h, width, false, true, step.precision}, step.hiddens + step.old_row * h, weights, false,
              {products});
  for_each(step.running * h, [=] __device__(int64_t unit) {
    const int64_t i = unit / h, c = unit - i * h;
    step.advance(i, c, [&](int g) { return products[i * width + g * h + c]; });
  });
}

inline void recur(const Recurrence& r, const float* bias, float* gates, float* hiddens, float* cells) {
  for (int64_t t = 0, now = r.batch; t < r.steps; now += r.running[t++])
    (has_small_steps(r) ? fused_step : separate_step)({{r, t, now}, bias, gates, hiddens, cells}, r.weights);
}

struct StepBackward : RecurrentStep {
  const float *gates, *hiddens, *cells;
  RecurrenceGradients d;

  /// Unit c of sequence i, once the gradient of its fresh state is complete.
  __device__ void retreat(int64_t i, int64_t c) const {
    const int64_t h = hidden, at = (gates_row + i) * width() + c, old = (old_row + i) * h + c,
                  fresh = (fresh_row + i) * h + c;
    const float first = gates[at], second = gates[at + h], candidate = gates[at + 2 * h];
    const float dh = d.hiddens[fresh], cell = cells[fresh];
    const auto slope = [](float s) { return s * (1 - s); };  // of a sigmoid whose value is s
    const auto give = [&](int g, float value) { d.gates[at + g * h] = d.products[at + g * h] = value; };
    if (lstm) {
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
  }
};

inline void retreat_all(const StepBackward& step) {
  for_each(step.running * step.hidden,
           [=] __device__(int64_t unit) { step.retreat(unit / step.hidden, unit % step.hidden); });
}

/// Carries the gradient from the gates of the `later` step through the weights to the states that `step` gave, and on
/// to its gates. A block has 16 sequences and 16 units. `turned` is the weights' transpose.
inline void fused_step_back(const RecurrentStep& later, const StepBackward& step, const float* turned) {
  const int64_t h = step.hidden, width = step.width(), across = divide_up(h, 16);
  launch(divide_up(step.running, 16) * across * block_size, [=] __device__(int64_t thread) {
    const int64_t first = thread / block_size / across * 16, unit = thread / block_size % across * 16;
    const TileProduct<16> tile(first < later.running ? width : 0, [&](int side, int k) -> const float* {
      if (side == 0)
        return first + k < later.running ? step.d.products + (later.gates_row + first + k) * width : nullptr;
      return unit + k < h ? turned + (unit + k) * width : nullptr;
    });
    const int i = static_cast<int>(threadIdx.x) / 16, c = static_cast<int>(threadIdx.x) % 16;
    if (first + i >= step.running || unit + c >= h) return;
    if (first + i < later.running) step.d.hiddens[(step.fresh_row + first + i) * h + unit + c] += tile(i, c);
    step.retreat(first + i, unit + c);
  });
}

inline void recur_gradient(const Recurrence& r, const float* gates, const float* hiddens, const float* cells,
                           const RecurrenceGradients& d) {
  const int64_t h = r.hidden, width = (r.lstm ? 4 : 3) * h;
  const bool fused = has_small_steps(r) && r.steps > 1;
  const Scratch turned(fused ? h * width * 4 : 0);
  if (fused) copy({2, {h, width}, {1, h}, {width, 1}}, 4, r.weights, turned.address());
  int64_t now = r.batch;
  for (int64_t t = 0; t < r.steps; ++t) now += r.running[t];
  for (int64_t t = r.steps - 1; t >= 0; --t) {
    now -= r.running[t];
    const StepBackward step{{r, t, now}, gates, hiddens, cells, d};
    fused&& t + 1 < r.steps ? fused_step_back({r, t + 1, now + r.running[t]}, step, turned.data()) : retreat_all(step);
    if (fused && t > 0) continue;  // the next launch begins with this product
    run_product({1, step.running, width, h, false, false, step.precision}, d.products + step.gates_row * width,
                r.weights, true, {d.hiddens + step.old_row * h});
  }
}

}  // namespace spool::cuda

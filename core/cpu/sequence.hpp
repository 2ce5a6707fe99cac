// The recurrences of LSTM and GRU layers, and the row lookups that pack their sequences and serve embeddings.
// The hidden weights are packed once for all steps. Each step is one product, shared out by panels, and one pass over
// the gates; both cover only the sequences that have not ended.
#pragma once

#include <spool/core/cpu/product.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void take_rows(const Lookup& lookup, In table, float* out) {
  const int64_t columns = lookup.columns, *indices = lookup.indices;
  parallel_rows(lookup.count, columns, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      indices[i] < 0 ? clear_numbers({out + i * columns}, columns)
                     : copy_numbers(table + indices[i] * columns, {out + i * columns}, columns);
    }
  });
}

/// Threads take strips of columns, so that rows with the same index are added in order.
inline void add_rows(const Lookup& lookup, In rows, Out table) {
  const int64_t count = lookup.count, columns = lookup.columns, *indices = lookup.indices;
  const int64_t strip = shared_part(columns, 128, cache_line, 1);
  parallel_rows(divide_up(columns, strip), count * strip, [&](int64_t first, int64_t last) {
    for (int64_t i = 0; i < count; ++i) {
      if (indices[i] < 0) continue;
      const In from = rows + i * columns + first * strip;
      const Out to = table + indices[i] * columns + first * strip;
      for_packets(min(columns, last * strip) - first * strip,
                  [=](int64_t c, int64_t n) { store(to + c, load(to + c, n) + load(from + c, n), n); });
    }
  });
}

/// The hidden weights, (depth, columns), which every step uses.
class StepProduct {
 public:
  StepProduct(const Recurrence& r, bool transposed, int64_t depth, int64_t columns)
      : depth_(depth),
        columns_(columns),
        product_(Form::of(r.precision), Patches::matrix(r.batch, depth), DType::float32,
                 {.first = {{r.weights}, r.hidden, transposed},
                  .tap_depth = depth,
                  .columns = columns,
                  .kept = transposed ? r.kept : nullptr},
                 true) {}

  /// out (rows, columns) = or += x (rows, depth) times the weights.
  void apply(const float* x, int64_t rows, bool add, float* out) const {
    product_.run(Patches::matrix(rows, depth_), {x}, {.add = add}, {{out}, columns_});
  }

 private:
  int64_t depth_, columns_;
  RowProduct product_;
};

/// Calls body(i, c, n) for each packet of the hidden units of `rows` sequences.
template <class Body>
void for_units(int64_t rows, int64_t hidden, const Body& body) {
  parallel_rows(rows, 16 * hidden, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) for_packets(hidden, [&](int64_t c, int64_t n) { body(i, c, n); });
  });
}

inline void recur(const Recurrence& r, const float* bias, float* gates, float* hiddens, float* cells) {
  const int64_t h = r.hidden, width = (r.lstm ? 4 : 3) * h;
  const StepProduct weights(r, true, h, width);
  const Scratch<> products(r.batch * width);
  for (int64_t t = 0, before = 0, now = r.batch; t < r.steps; before = now, now += r.running[t++]) {
    weights.apply(hiddens + before * h, r.running[t], false, products);
    for_units(r.running[t], h, [&](int64_t i, int64_t c, int64_t n) {
      float* gate = gates + (now - r.batch + i) * width + c;
      const int64_t old = (before + i) * h + c, fresh = (now + i) * h + c;
      const auto recurrent = [&](int64_t g) {
        return load(products + i * width + g * h + c, n) + load(bias + g * h + c, n);
      };
      const auto total = [&](int64_t g) { return load(gate + g * h, n) + recurrent(g); };
      const auto keep = [&](int64_t g, Packet value) {
        store(gate + g * h, value, n);
        return value;
      };
      if (r.lstm) {
        const Packet input = keep(0, sigmoid(total(0))), forget = keep(1, sigmoid(total(1)));
        const Packet cell = madd(forget, load(cells + old, n), input * keep(2, tanh(total(2))));
        store(cells + fresh, cell, n);
        store(hiddens + fresh, keep(3, sigmoid(total(3))) * tanh(cell), n);
      } else {
        const Packet reset = keep(0, sigmoid(total(0))), update = keep(1, sigmoid(total(1)));
        const Packet candidate = keep(2, tanh(madd(reset, recurrent(2), load(gate + 2 * h, n))));
        store(cells + fresh, recurrent(2), n);
        store(hiddens + fresh, madd(update, load(hiddens + old, n) - candidate, candidate), n);
      }
    });
  }
}

inline void recur_gradient(const Recurrence& r, const float* gates, const float* hiddens, const float* cells,
                           const RecurrenceGradients& d) {
  const int64_t h = r.hidden, width = (r.lstm ? 4 : 3) * h;
  const StepProduct weights(r, false, width, h);
  int64_t now = r.batch;
  for (int64_t t = 0; t < r.steps; ++t) now += r.running[t];
  for (int64_t t = r.steps - 1; t >= 0; --t) {
    now -= r.running[t];
    const int64_t before = t == 0 ? 0 : now - r.running[t - 1];
    for_units(r.running[t], h, [&](int64_t i, int64_t c, int64_t n) {
      const int64_t at = (now - r.batch + i) * width + c, old = (before + i) * h + c, fresh = (now + i) * h + c;
      const auto gate = [&](int64_t g) { return load(gates + at + g * h, n); };
      const auto slope = [](Packet s) { return s * (1.0F - s); };  // of a sigmoid whose value is s
      const auto give = [&](int64_t g, Packet value) {
        store(d.gates + at + g * h, value, n);
        store(d.products + at + g * h, value, n);
      };
      const Packet dh = load(d.hiddens + fresh, n);
      if (r.lstm) {
        const Packet squashed = tanh(load(cells + fresh, n));
        const Packet dcell = madd(dh * gate(3), 1.0F - squashed * squashed, load(d.cells + fresh, n));
        give(0, dcell * gate(2) * slope(gate(0)));
        give(1, dcell * load(cells + old, n) * slope(gate(1)));
        give(2, dcell * gate(0) * (1.0F - gate(2) * gate(2)));
        give(3, dh * squashed * slope(gate(3)));
        store(d.cells + old, madd(dcell, gate(1), load(d.cells + old, n)), n);
      } else {
        const Packet dcandidate = dh * (1.0F - gate(1)) * (1.0F - gate(2) * gate(2));
        give(0, dcandidate * load(cells + fresh, n) * slope(gate(0)));
        give(1, dh * (load(hiddens + old, n) - gate(2)) * slope(gate(1)));
        store(d.gates + at + 2 * h, dcandidate, n);
        store(d.products + at + 2 * h, dcandidate * gate(0), n);
        store(d.hiddens + old, madd(dh, gate(1), load(d.hiddens + old, n)), n);
      }
    });
    weights.apply(d.products + (now - r.batch) * width, r.running[t], true, d.hiddens + before * h);
  }
}

}  // namespace spool::cpu::SPOOL_ISA

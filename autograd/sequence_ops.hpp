// The differentiable ops on sequences: embedding, recurrence and, in its own header, attention. Batches are (N, T,
// ...), padded at the end.
#pragma once

#include <cmath>
#include <spool/autograd/attention.hpp>
#include <spool/core/sequence_math.hpp>

namespace spool {

/// The rows of `table` (rows, C) that int64 `indices` (...) name -> (..., C). The index -1 gives zeros.
inline Variable embedding(const Variable& table, const Variable& indices) {
  return record(
      "embedding", {table, indices}, Keep::input(1), [](const Tensors& in) { return detail::take_rows(in[0], in[1]); },
      [](Backward& op) {
        Tensor total = op.take_sum(0);
        if (!total.defined()) total = Tensor::zeros(op.shape(0), DType::float32, op.gradient().device());
        detail::add_rows(total, op.input(1), op.gradient());
        op.add(0, std::move(total));
      });
}

/// The state of one recurrent layer in one direction, each part (N, H). A GRU has no cell. Undefined means zeros.
struct RecurrentState {
  Variable hidden = {}, cell = {};
};

/// PyTorch's gates, stacked: input, forget, candidate and output for an LSTM; reset, update and candidate for a GRU.
struct RecurrentWeights {
  Variable input, hidden, input_bias, hidden_bias;  // (gates * H, C), (gates * H, H), (gates * H), (gates * H)
};

namespace detail {
inline void require_recurrent(const RecurrentWeights& weights) {
  const Shape &input = weights.input.shape(), &hidden = weights.hidden.shape();
  require(input.rank() == 2 && hidden.rank() == 2 && (hidden[0] == 3 * hidden[1] || hidden[0] == 4 * hidden[1]) &&
              input[0] == hidden[0] && weights.input_bias.shape() == Shape{hidden[0]} &&
              weights.hidden_bias.shape() == Shape{hidden[0]},
          "recurrent", "the weights are ", input, ", ", hidden, ", ", weights.input_bias.shape(), " and ",
          weights.hidden_bias.shape(),
          ", but must be (G, C), (G, H), (G) and (G), where G is 4 H for an LSTM and 3 H for a GRU.");
}
}  // namespace detail

/// One layer in one direction, as one op: (N, T, C) -> (N, T, H), with zeros for padding. `state` moves to each
/// sequence's end. The steps are packed, so padding costs no arithmetic, and their input terms are one product.
/// Gates and states are float32 in every precision.
inline Variable recurrent(const Variable& x, const std::vector<int64_t>& lengths, const RecurrentWeights& weights,
                          bool reverse, RecurrentState& state) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  require_recurrent(weights);
  const int64_t hidden = weights.hidden.shape()[1], channels = weights.input.shape()[1];
  const bool lstm = weights.hidden.shape()[0] == 4 * hidden;
  const char* name = lstm ? "lstm" : "gru";
  require(x.shape().rank() == 3 && x.shape()[2] == channels, name, "the input is ", x.shape(), ", but must be (N, T, ",
          channels, ").");
  const int64_t batch = x.shape()[0], steps = x.shape()[1];
  require(std::ssize(lengths) == batch &&
              std::all_of(lengths.begin(), lengths.end(), [&](int64_t n) { return 0 <= n && n <= steps; }),
          name, "the input ", x.shape(), " needs ", batch, " lengths, each from 0 to ", steps, ".");
  for (const Variable& part : {state.hidden, state.cell}) {
    if (part.defined())
      require(part.shape() == Shape{batch, hidden}, name, "the state is ", part.shape(), ", but must be ",
              Shape{batch, hidden}, ".");
  }
  const auto packing = std::make_shared<const Packing>(lengths, steps, reverse, x.value().device());
  const Shape states{batch + packing->sources.size(), hidden};

  const std::vector<Variable> results = record_outputs(
      {name, {{"reverse", reverse}}},
      {x, weights.input, weights.hidden, weights.input_bias, weights.hidden_bias, state.hidden,
       lstm ? state.cell : Variable()},
      Keep::input(1) | Keep::input(2) | Keep::output(3) | Keep::output(4) | Keep::output(5) | Keep::output(6),
      [=](const Tensors& in) {
        const auto start_from = [&](const Tensor& initial) {
          Tensor all = (initial.defined() ? Tensor::empty : Tensor::zeros)(states, DType::float32, in[0].device());
          if (initial.defined()) paste(take_rows(initial, packing->order), all, 0, 0);
          return all;
        };
        const Tensor packed =
            take_rows(in[0].reshape({-1, channels}), packing->sources).to(product_dtype(in[0].device()));
        RecurrentRun run{dense(packed, in[1], in[3], false, DType::float32), start_from(in[5]), start_from(in[6])};
        recur(*packing, in[2], in[4], run);
        const Tensor last_hidden = take_rows(run.hiddens, packing->finals),
                     last_cell = take_rows(run.cells, packing->finals);
        return Tensors{take_rows(run.hiddens, packing->outputs),
                       last_hidden,
                       last_cell,
                       packed,
                       run.gates,
                       run.hiddens,
                       run.cells};
      },
      [=](Backward& op) {
        const RecurrentRun run{op.output(4), op.output(5), op.output(6)};
        const auto zeros = [&](const Shape& shape) { return Tensor::zeros(shape, DType::float32, run.gates.device()); };
        const auto scatter = [&](const Shape& shape, const Tensor& indices, const Tensor& rows) {
          Tensor all = zeros(shape);
          if (rows.defined()) add_rows(all, indices, rows, Indices::distinct);
          return all;
        };
        RecurrentRun d{
            {}, scatter(states, packing->outputs, op.gradient(0)), scatter(states, packing->finals, op.gradient(2))};
        if (op.gradient(1).defined()) add_rows(d.hiddens, packing->finals, op.gradient(1), Indices::distinct);
        const Tensor dproducts = recur_gradient(*packing, op.input(2), run, d);
        // Several products read these, so they are rounded once.
        const Tensor rounded_gates = d.gates.to(product_dtype(d.gates.device()));
        const Tensor rounded_products = lstm ? rounded_gates : dproducts;
        if (op.wanted(0))
          op.add(0, scatter({batch * steps, channels}, packing->sources,
                            product(rounded_gates, op.input(1), {}, DType::float32))
                        .reshape(op.shape(0)));
        if (op.wanted(1)) op.add(1, product(rounded_gates, op.output(3), {.transpose_a = true}, DType::float32));
        if (op.wanted(2))
          op.add(2, product(rounded_products, take_rows(run.hiddens, packing->previous), {.transpose_a = true},
                            DType::float32));
        if (op.wanted(3)) op.add(3, sum(d.gates, 0));
        if (op.wanted(4)) op.add(4, sum(dproducts, 0));
        if (op.wanted(5)) op.add(5, scatter(op.shape(5), packing->order, slice(d.hiddens, 0, 0, batch)));
        if (op.wanted(6)) op.add(6, scatter(op.shape(6), packing->order, slice(d.cells, 0, 0, batch)));
      });
  state = {results[1], lstm ? results[2] : Variable()};
  return results[0];
}

}  // namespace spool

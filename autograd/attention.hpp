// Attention, in memory that grows linearly with the length. The queries are taken in blocks, and the backward rule
// computes each block's weights again, so those of all pairs never exist at once. Only short sequences keep theirs.
#pragma once

#include <cmath>
#include <spool/autograd/layer_ops.hpp>

namespace spool {

/// The mask and the bias are broadcast to the scores, (..., Q, K). A query that may look nowhere gives zeros.
struct AttentionOptions {
  Tensor mask = {};                 // 1 where a query may look and 0 elsewhere, as floats or integers
  std::optional<float> scale = {};  // of the scores; by default 1 / sqrt(C)
  bool causal = false;              // query i sees only the keys up to i
  Tensor bias = {};                 // added to the scores, like PyTorch's float masks
  float dropout = 0;                // of the weights
};

namespace detail {

/// Some queries, the keys and values that they can see, and their weights.
struct AttentionBlock {
  static constexpr int64_t size = 256;
  int64_t first, last, seen;
  Tensor queries, keys, values, weights;

  /// `in` has the queries, the keys, the values, the mask and the bias. The weights are computed unless they are
  /// `known`.
  AttentionBlock(const Tensors& in, int64_t number, float scale, bool causal, Tensor known = {})
      : first(number * size),
        last(std::min(first + size, in[0].shape()[-2])),
        seen(std::min(causal ? last : INT64_MAX, in[1].shape()[-2])),
        queries(part(in[0], -2, first, last)),
        keys(part(in[1], -2, 0, seen)),
        values(part(in[2], -2, 0, seen)),
        weights(std::move(known)) {
    if (weights.defined()) return;
    Tensor scores = product(queries, keys, {.transpose_b = true}, DType::float32);
    if (scale != 1) scores *= scale;
    const Tensor offsets = offsets_of(in[3], in[4], causal);
    weights = softmax(offsets.defined() ? std::move(scores) + offsets : std::move(scores));
    if (!in[3].defined() && !in[4].defined()) return;
    // The softmax of a wholly masked row is NaN.
    const Tensor open = causal || in[4].defined() ? map(Function::not_equal, offsets, -INFINITY) : own(in[3]);
    weights = map(Function::only_if, std::move(weights), open);
  }

  /// An axis that is broadcast stays whole.
  static Tensor part(const Tensor& x, int axis, int64_t start, int64_t stop) {
    return x.rank() < -axis || x.shape()[axis] <= std::max<int64_t>(stop - start, 1) ? x : slice(x, axis, start, stop);
  }

 private:
  /// This block's part of the mask or the bias.
  Tensor own(const Tensor& all) const {
    return part(part(all.rank() > 0 ? all : all.reshape({1}), -2, first, last), -1, 0, seen)
        .to(queries.device())
        .to(DType::float32);
  }

  Tensor offsets_of(const Tensor& mask, const Tensor& bias, bool causal) const {
    Tensor total;
    const auto add = [&](const Tensor& offsets) { total = total.defined() ? total + offsets : offsets; };
    if (mask.defined()) add(log(own(mask)));
    if (bias.defined()) add(own(bias));
    if (!causal) return total;
    const auto along = [&](int axis) {
      return positions_along({last - first, seen}, axis, queries.device()).to(DType::float32);
    };
    add(log(map(Function::at_least, along(0) + first, along(1))));
    return total;
  }
};

inline void require_attention(const Shape& queries, const Shape& keys, const Shape& values,
                              const AttentionOptions& options) {
  require(
      std::min({queries.rank(), keys.rank(), values.rank()}) >= 2 && queries[-1] == keys[-1] && keys[-2] == values[-2],
      "attention", "the queries ", queries, ", keys ", keys, " and values ", values,
      " must be (..., Q, C), (..., K, C) and (..., K, V).");
  Shape scores = queries.rank() > keys.rank() ? queries : keys;
  for (int back = 3; back <= std::min(queries.rank(), keys.rank()); ++back)
    scores[-back] = queries[-back] == 1 ? keys[-back] : queries[-back];
  scores[-2] = queries[-2];
  scores[-1] = keys[-2];
  for (const Tensor& offsets : {options.mask, options.bias}) {
    bool fits = offsets.rank() <= scores.rank();
    for (int back = 1; fits && back <= offsets.rank(); ++back)
      fits = offsets.shape()[-back] == 1 || offsets.shape()[-back] == scores[-back];
    require(fits, "attention", "the mask or bias ", offsets.shape(), " does not broadcast to the scores ", scores, ".");
  }
  const Tensor& mask = options.mask;
  require(!mask.defined() || mask.device() != Device::cpu() || mask.size() == 0 || max(-mask).item() <= 0, "attention",
          "the mask has negative numbers, but takes 1 and 0. Give a mask that is added to the scores as `.bias`.");
}

}  // namespace detail

/// softmax(scale queries keys^T) values: (..., Q, C), (..., K, C), (..., K, V) -> (..., Q, V).
inline Variable attention(const Variable& queries, const Variable& keys, const Variable& values,
                          const AttentionOptions& options = {}) {
  using Block = detail::AttentionBlock;
  detail::require_attention(queries.shape(), keys.shape(), values.shape(), options);
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(queries.shape()[-1])));
  const bool causal = options.causal;
  const int64_t blocks = std::max<int64_t>((queries.shape()[-2] + Block::size - 1) / Block::size, 1);
  std::vector<RandomKey> draws(options.dropout != 0 ? blocks : 0);
  for (RandomKey& key : draws) key = detail::next_worker_key();
  const auto thin = [draws, probability = options.dropout](const Tensor& x, int64_t block) {
    return draws.empty() ? x : detail::thin(x, probability, draws[block]);
  };
  const auto constant = [](const Tensor& x) { return x.defined() ? Variable(x) : Variable(); };
  const bool keeps = blocks == 1 && keys.shape()[-2] <= queries.shape()[-1];  // they are no larger than the queries
  return record_outputs(
      {"attention", {{"scale", scale}, {"causal", causal}, {"dropout", options.dropout}}},
      {queries, keys, values, constant(options.mask), constant(options.bias)}, Keep::inputs | Keep::output(1, keeps),
      [=](const Tensors& in) -> Tensors {
        Tensors found;
        for (int64_t i = 0; i < blocks; ++i) {
          const Block block(in, i, scale, causal);
          found.push_back(matmul(thin(block.weights, i), block.values));
          if (keeps) return {found[0], block.weights};
        }
        return {blocks == 1 ? found[0] : concatenate(found, -2)};
      },
      [=](Backward& op) {
        const Tensors in{op.input(0), op.input(1), op.input(2), op.input(3), op.input(4)};
        Tensors dqueries, sums(3);
        for (int64_t i = 0; i < blocks; ++i) {
          const Block block(in, i, scale, causal, keeps ? op.output(1) : Tensor());
          const auto add_to = [&](size_t input, const Tensor& left, const Tensor& right) {
            Tensor term =
                detail::product(left, right, {.transpose_a = true}, blocks == 1 ? op.dtype(input) : DType::float32);
            if (block.seen < op.shape(input)[-2]) term = pad(term, -2, 0, op.shape(input)[-2] - block.seen);
            sums[input] = i == 0 ? term : std::move(sums[input]) + term;
          };
          const Tensor g = Block::part(op.gradient(), -2, block.first, block.last), &weights = block.weights;
          Tensor d =
              thin(sum_to(detail::product(g, block.values, {.transpose_b = true}, DType::float32), weights.shape()), i);
          d -= sum(d * weights, -1, {.keep_axis = true});
          d *= weights;
          if (scale != 1) d *= scale;
          d = d.to(op.dtype(0));  // once for both products
          if (op.wanted(0)) dqueries.push_back(detail::product(d, block.keys, {}, op.dtype(0)));
          if (op.wanted(1)) add_to(1, d, block.queries);
          if (op.wanted(2)) add_to(2, thin(weights, i), g);
        }
        if (op.wanted(0)) sums[0] = blocks == 1 ? dqueries[0] : concatenate(dqueries, -2);
        for (const size_t input : {2, 0, 1}) {
          if (op.wanted(input)) op.add(input, sum_to(std::move(sums[input]), op.shape(input)));
        }
      })[0];
}

}  // namespace spool

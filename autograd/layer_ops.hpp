// The differentiable ops behind layers: the dense product and dropout here, the others in the headers below.
#pragma once

#include <spool/autograd/normalization_ops.hpp>
#include <spool/autograd/pooling_ops.hpp>
#include <spool/core/random.hpp>

namespace spool {

/// x weight^T + bias: (..., in), (out, in), (out) -> (..., out).
inline Variable dense(const Variable& x, const Variable& weight, const Variable& bias = {},
                      Activation activation = Activation::none) {
  if (!detail::is_fused(activation)) return activate(dense(x, weight, bias), activation);
  const bool relu = activation == Activation::relu;
  return record(
      {"dense", {{"relu", relu}}}, {x, weight, bias},
      Keep::input(0, Tape::tracks(weight)) | Keep::input(1) | Keep::output(0, relu),
      [=](const Tensors& in) {
        return detail::dense(in[0], in[1], in[2], relu, detail::product_dtype(in[0].device()));
      },
      [=](Backward& op) {
        const Tensor g = detail::gradient_before(relu, op).reshape({-1, op.shape(1)[0]});
        if (op.wanted(0)) op.add(0, detail::product(g, op.input(1), {}, op.dtype(0)).reshape(op.shape(0)));
        if (op.wanted(1))
          op.add(1, detail::product(g, op.input(0).reshape({-1, op.shape(1)[1]}), {.transpose_a = true}, op.dtype(1)));
        if (op.wanted(2)) op.add(2, sum(g, 0));
      });
}

namespace detail {

/// Which elements are dropped follows from the key, so a replay and the backward rule drop the same.
inline Tensor thin(const Tensor& values, float probability, RandomKey key) {
  require(0 <= probability && probability <= 1, "dropout", "the probability must be from 0 to 1, not ", probability,
          ".");
  Tensor stays = map(Function::at_least, uniform(values.shape(), 0, 1, key, values.device()), probability);
  return (std::move(stays) * (probability < 1 ? 1 / (1 - probability) : 0) * values).to(values.dtype());
}

}  // namespace detail

/// Zeroes each element with the given probability, and scales the others up to keep the mean.
inline Variable dropout(const Variable& x, float probability) {
  if (probability == 0) return x;
  const RandomKey key = detail::next_worker_key();
  return record(
      {"dropout", {{"probability", probability}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return detail::thin(in[0], probability, key); },
      [=](Backward& op) { op.add(0, detail::thin(op.gradient(), probability, key)); });
}

}  // namespace spool

// The ops that compare and choose. core/math.hpp states the shapes.
#pragma once

#include <spool/autograd/ops.hpp>

namespace spool {

// Comparisons give 1 or 0 for each pair of elements, as a tensor, since they have no gradient. `y` may be a number.
#define SPOOL_COMPARISON(name, function, swapped)                                                           \
  inline Tensor name(const Variable& x, const detail::OrNumber<Variable>& y) {                              \
    const Tensor first = x.value(), second = y.beside(first).value();                                       \
    return detail::map(detail::Function::function, (swapped) ? second : first, (swapped) ? first : second); \
  }
SPOOL_COMPARISON(operator>, above, false)
SPOOL_COMPARISON(operator<, above, true)
SPOOL_COMPARISON(operator>=, at_least, false)
SPOOL_COMPARISON(operator<=, at_least, true)
SPOOL_COMPARISON(equal, equal, false)
SPOOL_COMPARISON(not_equal, not_equal, false)
#undef SPOOL_COMPARISON

inline Variable where(const Variable& condition, const detail::OrNumber<Variable>& chosen,
                      const detail::OrNumber<Variable>& other) {
  const Tensor like = (chosen.value.defined() ? chosen.value : other.value.defined() ? other.value : condition).value();
  return record(
      "where", {condition.detach(), chosen.beside(like), other.beside(like)}, Keep::input(0),
      [](const Tensors& in) { return where(in[0], in[1], in[2]); },
      [](Backward& op) {
        if (op.wanted(1))
          op.add(1, sum_to(detail::map(detail::Function::only_if, op.gradient(), op.input(0)), op.shape(1)));
        if (op.wanted(2))
          op.add(2, sum_to(detail::map(detail::Function::unless, op.gradient(), op.input(0)), op.shape(2)));
      });
}

namespace detail {

/// Equal elements share the gradient evenly.
inline Variable extreme(const char* name, Function function, const Variable& x, const Variable& y) {
  return record(
      name, {x, y}, Keep::inputs, [=](const Tensors& in) { return map(function, in[0], in[1]); },
      [=](Backward& op) {
        const Tensor a = op.input(0), b = op.input(1);
        const Tensor share = (function == Function::maximum ? a > b : a < b) + equal(a, b) * 0.5F;
        if (op.wanted(0)) op.add(0, sum_to(op.gradient() * share, op.shape(0)));
        if (op.wanted(1)) op.add(1, sum_to(op.gradient() * (1 - share), op.shape(1)));
      });
}

}  // namespace detail

inline Variable minimum(const Variable& x, const detail::OrNumber<Variable>& y) {
  return detail::extreme("minimum", detail::Function::minimum, x, y.beside(x.value()));
}
inline Variable maximum(const Variable& x, const detail::OrNumber<Variable>& y) {
  return detail::extreme("maximum", detail::Function::maximum, x, y.beside(x.value()));
}

/// The gradient passes where x is from `low` to `high`.
inline Variable clamp(const Variable& x, float low, float high) {
  return record(
      {"clamp", {{"low", low}, {"high", high}}}, {x}, Keep::inputs,
      [=](const Tensors& in) { return clamp(in[0], low, high); },
      [=](Backward& op) { op.add(0, op.take_gradient() * equal(op.input(0), clamp(op.input(0), low, high))); });
}

inline Variable gather(const Variable& x, int axis, const Variable& indices) {
  return record(
      {"gather", {{"axis", axis}}}, {x, indices}, Keep::input(1),
      [=](const Tensors& in) { return gather(in[0], axis, in[1]); },
      [=](Backward& op) {
        const Tensor g = op.gradient();
        op.add(0, scatter_add(Tensor::zeros(op.shape(0), DType::float32, g.device()), axis, op.input(1), g));
      });
}

inline Variable scatter_add(const Variable& x, int axis, const Variable& indices, const Variable& values) {
  return record(
      {"scatter_add", {{"axis", axis}}}, {x, indices, values}, Keep::input(1),
      [=](const Tensors& in) { return scatter_add(in[0], axis, in[1], in[2]); },
      [=](Backward& op) {
        if (op.wanted(2)) op.add(2, gather(op.gradient(), axis, op.input(1)));
        op.add(0, op.take_gradient());
      });
}

struct TopK {
  Variable values;
  Tensor indices;  // int64
};

/// The `count` largest values along an axis, largest first, and of equal ones the earliest. The host sorts them, so
/// this waits for a GPU.
inline TopK top_k(const Variable& x, int64_t count, int axis = -1) {
  const Tensor indices = detail::largest_positions(x.value(), count, axis);
  return {gather(x, axis, indices), indices};
}

}  // namespace spool

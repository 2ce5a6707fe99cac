// The general differentiable ops. Each is its forward and its backward rule, side by side; core/math.hpp states
// the shapes.
#pragma once

#include <spool/autograd/record.hpp>

namespace spool {
namespace detail {

inline Variable unary(const char* name, const Variable& x, Function value, Keep keep, Function gradient) {
  return record(
      name, {x}, keep, [=](const Tensors& in) { return map(value, in[0]); },
      [=](Backward& op) {
        const Tensor read = keep.has_input(0) ? op.input(0) : keep.has_output(0) ? op.output() : op.gradient();
        op.add(0, map(gradient, op.take_gradient(), read));
      });
}

/// Takes the gradient of an op that may end in a ReLU, and carries it through that.
inline Tensor gradient_before(bool relu, Backward& op) {
  return relu ? map(Function::relu_gradient, op.take_gradient(), op.output()) : op.take_gradient();
}

/// The shape of a reduction's result, with the reduced axis left in.
inline Shape with_one_at(Shape shape, int axis) {
  shape[axis] = 1;
  return shape;
}

}  // namespace detail

// relu, tanh, exp and the other lines of the table in core/elementwise.hpp.
#define SPOOL_ENTRY(name, value, reads, gradient)                                                           \
  inline Variable name(const Variable& x) {                                                                 \
    return detail::unary(#name, x, detail::Function::name, Keep::reads, detail::Function::name##_gradient); \
  }
SPOOL_UNARY_FUNCTIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY

/// The function that `activation` names.
inline Variable activate(const Variable& x, Activation activation) {
#define SPOOL_ENTRY(name, ...) \
  if (activation == Activation::name) return name(x);
  SPOOL_ACTIVATIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY
  return x;
}

/// x where it is positive, else slope * x.
inline Variable leaky_relu(const Variable& x, float slope = 0.01F) {
  return record(
      {"leaky_relu", {{"slope", slope}}}, {x}, Keep::inputs,
      [=](const Tensors& in) { return map(detail::Function::leaky, in[0], slope); },
      [=](Backward& op) { op.add(0, op.take_gradient() * map(detail::Function::leaky_slope, op.input(0), slope)); });
}

inline Variable operator-(const Variable& x) { return negate(x); }

inline Variable operator+(const Variable& a, const Variable& b) {
  return record(
      "add", {a, b}, Keep::nothing, [](const Tensors& in) { return in[0] + in[1]; },
      [](Backward& op) {
        if (op.wanted(0)) op.add(0, sum_to(op.gradient(), op.shape(0)));
        if (op.wanted(1)) op.add(1, sum_to(op.take_gradient(), op.shape(1)));
      });
}

inline Variable operator-(const Variable& a, const Variable& b) {
  return record(
      "subtract", {a, b}, Keep::nothing, [](const Tensors& in) { return in[0] - in[1]; },
      [](Backward& op) {
        if (op.wanted(0)) op.add(0, sum_to(op.gradient(), op.shape(0)));
        if (op.wanted(1)) op.add(1, -sum_to(op.take_gradient(), op.shape(1)));
      });
}

inline Variable operator*(const Variable& a, const Variable& b) {
  return record(
      "multiply", {a, b}, Keep::input(0, Tape::tracks(b)) | Keep::input(1, Tape::tracks(a)),
      [](const Tensors& in) { return in[0] * in[1]; },
      [](Backward& op) {
        if (op.wanted(0)) op.add(0, sum_to(op.gradient() * op.input(1), op.shape(0)));
        if (op.wanted(1)) op.add(1, sum_to(op.take_gradient() * op.input(0), op.shape(1)));
      });
}

inline Variable operator/(const Variable& a, const Variable& b) {
  return record(
      "divide", {a, b}, Keep::input(1) | Keep::output(0, Tape::tracks(b)),
      [](const Tensors& in) { return in[0] / in[1]; },
      [](Backward& op) {
        const Tensor share = op.take_gradient() / op.input(1);
        if (op.wanted(0)) op.add(0, sum_to(share, op.shape(0)));
        if (op.wanted(1)) op.add(1, -sum_to(share * op.output(), op.shape(1)));
      });
}

// The same four with a number on either side.
#define SPOOL_OPERATOR(symbol)                                  \
  inline Variable operator symbol(const Variable& a, float b) { \
    return a symbol Tensor::full({}, b, a.value().device());    \
  }                                                             \
  inline Variable operator symbol(float a, const Variable& b) { \
    return Tensor::full({}, a, b.value().device()) symbol b;    \
  }
SPOOL_OPERATOR(+)
SPOOL_OPERATOR(-)
SPOOL_OPERATOR(*)
SPOOL_OPERATOR(/)
#undef SPOOL_OPERATOR

/// x to the power of y, which may be a number.
inline Variable pow(const Variable& x, const detail::OrNumber<Variable>& y) {
  if (!y.value.defined() && y.number == 2) return square(x);
  return record(
      "pow", {x, y.beside(x.value())}, Keep::inputs, [](const Tensors& in) { return pow(in[0], in[1]); },
      [](Backward& op) {
        const Tensor base = op.input(0), power = op.input(1), g = op.gradient();
        if (op.wanted(0)) op.add(0, sum_to(g * where(power, power * pow(base, power - 1), 0), op.shape(0)));
        if (op.wanted(1)) op.add(1, sum_to(g * where(base, pow(base, power) * log(base), 0), op.shape(1)));
      });
}
inline Variable pow(float base, const Variable& y) {
  return pow(Variable(Tensor::full({}, base, y.value().device())), y);
}

/// Matrix product: (..., M, K) x (..., K, N) -> (..., M, N).
inline Variable matmul(const Variable& a, const Variable& b, MatmulOptions options = {}) {
  return record(
      {"matmul", {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}}}, {a, b}, Keep::inputs,
      [=](const Tensors& in) { return matmul(in[0], in[1], options); },
      [turn_a = options.transpose_a, turn_b = options.transpose_b](Backward& op) {
        const Tensor a = op.input(0), b = op.input(1), g = op.gradient();
        const auto give = [&](size_t i, const Tensor& left, const Tensor& right, MatmulOptions turns) {
          if (op.wanted(i)) op.add(i, sum_to(detail::product(left, right, turns, op.dtype(i)), op.shape(i)));
        };
        turn_a ? give(0, b, g, {turn_b, true}) : give(0, g, b, {false, !turn_b});
        turn_b ? give(1, g, a, {true, turn_a}) : give(1, a, g, {!turn_a, false});
      });
}

inline Variable reshape(const Variable& x, const Shape& shape) {
  return record(
      {"reshape", {{"shape", shape}}}, {x}, Keep::nothing, [=](const Tensors& in) { return in[0].reshape(shape); },
      [](Backward& op) { op.add(0, op.take_gradient().reshape(op.shape(0))); });
}

/// To another float dtype, such as float32 for a delicate part of a network in mixed precision.
inline Variable convert(const Variable& x, DType dtype) {
  detail::require(is_float(dtype), "convert", "a gradient cannot flow through ", dtype, ". Convert the value instead.");
  return record(
      "convert", {x}, Keep::nothing, [=](const Tensors& in) { return in[0].to(dtype); },
      [](Backward& op) { op.add(0, op.take_gradient()); });
}

/// (N, ...) -> (N, the rest).
inline Variable flatten(const Variable& x) {
  return reshape(x, {x.shape()[0], x.shape().part(1, x.shape().rank()).elements()});
}

inline Variable sum(const Variable& x, int axis, ReduceOptions options = {}) {
  return record(
      {"sum", {{"axis", axis}, {"keep_axis", options.keep_axis}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return sum(in[0], axis, options); },
      [=](Backward& op) {
        op.add(0, broadcast_to(op.gradient().reshape(detail::with_one_at(op.shape(0), axis)), op.shape(0)));
      });
}

inline Variable mean(const Variable& x, int axis, ReduceOptions options = {}) {
  return sum(x, axis, options) / static_cast<float>(x.shape()[axis]);
}

/// Equal maxima share the gradient evenly.
inline Variable max(const Variable& x, int axis, ReduceOptions options = {}) {
  return record(
      {"max", {{"axis", axis}, {"keep_axis", options.keep_axis}}}, {x}, Keep::inputs | Keep::outputs,
      [=](const Tensors& in) { return max(in[0], axis, options); },
      [=](Backward& op) {
        const Shape reduced = detail::with_one_at(op.shape(0), axis);
        const Tensor winners = detail::map(detail::Function::equal, op.input(0), op.output().reshape(reduced));
        op.add(0, winners * (op.gradient().reshape(reduced) / sum(winners, axis, {.keep_axis = true})));
      });
}

/// To compare each element with a number, use `maximum(x, number)`.
Variable max(const Variable& x, std::floating_point auto axis, ReduceOptions options = {}) = delete;

inline Variable sum(const Variable& x) { return sum(reshape(x, {x.shape().elements()}), 0); }
inline Variable mean(const Variable& x) { return mean(reshape(x, {x.shape().elements()}), 0); }
inline Variable max(const Variable& x) { return max(reshape(x, {x.shape().elements()}), 0); }

inline Variable broadcast_to(const Variable& x, const Shape& shape) {
  return record(
      {"broadcast_to", {{"shape", shape}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return broadcast_to(in[0], shape); },
      [](Backward& op) { op.add(0, sum_to(op.take_gradient(), op.shape(0))); });
}

inline Variable flip(const Variable& x, int axis) {
  return record(
      {"flip", {{"axis", axis}}}, {x}, Keep::nothing, [=](const Tensors& in) { return flip(in[0], axis); },
      [=](Backward& op) { op.add(0, flip(op.gradient(), axis)); });
}

inline Variable permute(const Variable& x, const std::vector<int>& axes) {
  return record(
      {"permute", {{"axes", axes}}}, {x}, Keep::nothing, [=](const Tensors& in) { return permute(in[0], axes); },
      [=](Backward& op) { op.add(0, permute(op.gradient(), detail::inverse_permutation(axes))); });
}

inline Variable transpose(const Variable& x, int first = -2, int second = -1) {
  return record(
      {"transpose", {{"first", first}, {"second", second}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return transpose(in[0], first, second); },
      [=](Backward& op) { op.add(0, transpose(op.gradient(), first, second)); });
}

inline Variable slice(const Variable& x, int axis, int64_t start, int64_t stop, int64_t step = 1) {
  return record(
      {"slice", {{"axis", axis}, {"start", start}, {"stop", stop}, {"step", step}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return slice(in[0], axis, start, stop, step); },
      [=](Backward& op) {
        Tensor whole = Tensor::zeros(op.shape(0), op.dtype(0), op.gradient().device());
        detail::paste(op.gradient(), whole, axis, start < 0 ? start + op.shape(0)[axis] : start, step);
        op.add(0, std::move(whole));
      });
}

inline Variable pad(const Variable& x, int axis, int64_t before, int64_t after) {
  return record(
      {"pad", {{"axis", axis}, {"before", before}, {"after", after}}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return pad(in[0], axis, before, after); },
      [=](Backward& op) { op.add(0, slice(op.gradient(), axis, before, before + op.shape(0)[axis])); });
}

inline Variable concatenate(const std::vector<Variable>& parts, int axis) {
  return record(
      {"concatenate", {{"axis", axis}}}, parts, Keep::nothing, [=](const Tensors& in) { return concatenate(in, axis); },
      [axis, count = parts.size()](Backward& op) {
        int64_t start = 0;
        for (size_t i = 0; i < count; start += op.shape(i++)[axis]) {
          if (op.wanted(i)) op.add(i, slice(op.gradient(), axis, start, start + op.shape(i)[axis]));
        }
      });
}

inline std::vector<Variable> split(const Variable& x, int axis, const std::vector<int64_t>& sizes) {
  Attribute listed("sizes", 0);
  listed.values.assign(sizes.begin(), sizes.end());
  return record_outputs(
      {"split", {{"axis", axis}, listed}}, {x}, Keep::nothing,
      [=](const Tensors& in) { return split(in[0], axis, sizes); },
      [=, device = x.value().device()](Backward& op) {
        Tensors parts(sizes.size());
        Shape shape = op.shape(0);
        for (size_t i = 0; i < parts.size(); ++i) {
          shape[axis] = sizes[i];
          parts[i] = op.gradient(i).defined() ? op.gradient(i) : Tensor::zeros(shape, op.dtype(0), device);
        }
        op.add(0, concatenate(parts, axis));
      });
}

inline Variable softmax(const Variable& x) {
  return record(
      "softmax", {x}, Keep::outputs, [](const Tensors& in) { return softmax(in[0]); },
      [](Backward& op) {
        const Tensor y = op.output(), g = op.gradient();
        op.add(0, (g - sum(g * y, -1, {.keep_axis = true})) * y);
      });
}

inline Variable log_softmax(const Variable& x) {
  return record(
      "log_softmax", {x}, Keep::outputs, [](const Tensors& in) { return log_softmax(in[0]); },
      [](Backward& op) { op.add(0, op.gradient() - exp(op.output()) * sum(op.gradient(), -1, {.keep_axis = true})); });
}

}  // namespace spool

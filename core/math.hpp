// Arithmetic, reductions and rearrangements of tensors, on any device. Nothing here is recorded on a tape:
// autograd/ops.hpp has the differentiable twins.
#pragma once

#include <concepts>
#include <optional>
#include <spool/core/elementwise.hpp>
#include <spool/core/tensor.hpp>

namespace spool {
namespace detail {

/// f(x, y) for each element, with NumPy's broadcasting. Given the only handle to x, it may reuse x's memory.
Tensor map(Function function, Tensor x, const Tensor& y);
Tensor map(Function function, Tensor x, float y);
Tensor map(Function function, Tensor x);
/// x = f(x, y) in place; y is broadcast to x.
Tensor& update(Function function, Tensor& x, const Tensor& y);
Tensor& update(Function function, Tensor& x, float y);

/// The inverse of `slice`: writes `part` into `whole` at start, start + step, ... along `axis`.
void paste(const Tensor& part, Tensor& whole, int axis, int64_t start, int64_t step = 1);

/// The axes with which `permute` undoes a permutation.
std::vector<int> inverse_permutation(const std::vector<int>& axes);

/// 0, 1, 2, ... along one axis, in a shape that broadcasts to `shape`.
Tensor positions_along(const Shape& shape, int axis, Device device);
/// Of the `count` largest values along an axis.
Tensor largest_positions(const Tensor& x, int64_t count, int axis);

/// A number on x's device: as int64 if it is `whole` and x holds integers, else as float32.
Tensor scalar_beside(const Tensor& x, double number, bool whole);

/// An argument that is a tensor or a variable, or a number.
template <class Value>
struct OrNumber {
  Value value;
  double number = 0;
  bool whole = false;

  template <std::convertible_to<Value> Given>
  OrNumber(const Given& given) : value(given) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> OrNumber(Number given)
      : number(static_cast<double>(given)), whole(std::is_integral_v<Number>) {}

  Value beside(const Tensor& x) const { return value.defined() ? value : Value(scalar_beside(x, number, whole)); }
};

}  // namespace detail

#define SPOOL_ENTRY(name, ...) \
  inline Tensor name(Tensor x) { return detail::map(detail::Function::name, std::move(x)); }
SPOOL_UNARY_FUNCTIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY

// + - * / broadcast as NumPy does. += -= *= /= change their left side in place, for every handle to it.
// Integers give int64, unless they are divided or meet floats.
#define SPOOL_OPERATOR(symbol, name)                                                                                \
  inline Tensor operator symbol(Tensor x, const Tensor& y) {                                                        \
    return detail::map(detail::Function::name, std::move(x), y);                                                    \
  }                                                                                                                 \
  inline Tensor operator symbol(Tensor x, float y) { return detail::map(detail::Function::name, std::move(x), y); } \
  Tensor operator symbol(Tensor x, std::integral auto y) {                                                          \
    if (!is_integer(x.dtype())) return std::move(x) symbol static_cast<float>(y);                                   \
    return x symbol detail::scalar_beside(x, static_cast<double>(y), true);                                         \
  }                                                                                                                 \
  inline Tensor operator symbol(float x, const Tensor& y) { return Tensor::full({}, x, y.device()) symbol y; }      \
  Tensor operator symbol(std::integral auto x, const Tensor& y) {                                                   \
    return detail::scalar_beside(y, static_cast<double>(x), true) symbol y;                                         \
  }                                                                                                                 \
  inline Tensor& operator symbol##=(Tensor& x, const Tensor& y) {                                                   \
    return detail::update(detail::Function::name, x, y);                                                            \
  }                                                                                                                 \
  inline Tensor& operator symbol##=(Tensor& x, float y) { return detail::update(detail::Function::name, x, y); }    \
  Tensor& operator symbol##=(Tensor& x, std::integral auto y) {                                                     \
    if (!is_integer(x.dtype())) return x symbol## = static_cast<float>(y);                                          \
    return x symbol## = detail::scalar_beside(x, static_cast<double>(y), true);                                     \
  }
SPOOL_OPERATOR(+, add)
SPOOL_OPERATOR(-, subtract)
SPOOL_OPERATOR(*, multiply)
SPOOL_OPERATOR(/, divide)
#undef SPOOL_OPERATOR
inline Tensor operator-(Tensor x) { return negate(std::move(x)); }

/// For each pair of elements; `y` may be a number. `minimum` and `maximum` pass a NaN on. `floor_divide` rounds down,
/// and between integers gives 0 where y is 0.
#define SPOOL_ENTRY(name)                                                  \
  inline Tensor name(const Tensor& x, const detail::OrNumber<Tensor>& y) { \
    return detail::map(detail::Function::name, x, y.beside(x));            \
  }
SPOOL_ENTRY(minimum)
SPOOL_ENTRY(maximum)
SPOOL_ENTRY(pow)
SPOOL_ENTRY(floor_divide)
#undef SPOOL_ENTRY
inline Tensor pow(float base, const Tensor& exponent) {
  return pow(Tensor::full({}, base, exponent.device()), exponent);
}
/// It has the sign of y, as in Python.
inline Tensor operator%(const Tensor& x, const detail::OrNumber<Tensor>& y) {
  return x - floor_divide(x, y) * y.beside(x);
}

/// `chosen` where the condition is not 0, and `other` elsewhere. The three are broadcast, and those two may be numbers.
Tensor where(const Tensor& condition, const detail::OrNumber<Tensor>& chosen, const detail::OrNumber<Tensor>& other);

/// Each element, moved to the nearest value from `low` to `high`. A NaN stays.
Tensor clamp(Tensor x, float low, float high);

struct MatmulOptions {
  bool transpose_a = false, transpose_b = false;  // swap the operand's last two axes
};

/// Matrix product: (..., M, K) x (..., K, N) -> (..., M, N). The leading axes are broadcast.
Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options = {});

namespace detail {
/// The same with a result of this dtype, whatever the precision.
Tensor product(const Tensor& a, const Tensor& b, MatmulOptions options, DType dtype);
}  // namespace detail

struct ReduceOptions {
  bool keep_axis = false;  // leave the axis in the result, with size 1
};

/// Over all elements, to a scalar. Reductions give float32.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);
Tensor max(const Tensor& x);
/// Along one axis.
Tensor sum(const Tensor& x, int axis, ReduceOptions options = {});
Tensor mean(const Tensor& x, int axis, ReduceOptions options = {});
Tensor max(const Tensor& x, int axis, ReduceOptions options = {});
/// To compare each element with a number, use `maximum(x, number)`.
Tensor max(const Tensor& x, std::floating_point auto axis, ReduceOptions options = {}) = delete;

/// The int64 position of the first maximum, or NaN, along an axis: by default (..., C) -> (...).
Tensor argmax(const Tensor& x, int axis = -1, ReduceOptions options = {});

/// The int64 numbers from `start` up to, but without, `stop`, on the current device.
Tensor arange(int64_t start, int64_t stop, int64_t step = 1);
inline Tensor arange(int64_t stop) { return arange(0, stop); }
/// Integers (...) -> float32 (..., classes), with a 1 at each index.
Tensor one_hot(const Tensor& indices, int64_t classes);
/// Picks along `axis`; for axis 1, result[i][j] = x[i][indices[i][j]]. The indices have as many axes as x.
Tensor gather(const Tensor& x, int axis, const Tensor& indices);
/// The reverse, on a copy of x, in floats: result[i][indices[i][j]] += values[i][j].
Tensor scatter_add(const Tensor& x, int axis, const Tensor& indices, const Tensor& values);

/// Repeats x to fill `shape`, by the rules of broadcasting.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// The reverse: sums x over the axes along which a tensor of `shape` would be repeated.
Tensor sum_to(Tensor x, const Shape& shape);

/// Axis i of the result is axis `axes[i]` of x.
Tensor permute(const Tensor& x, const std::vector<int>& axes);
/// Swaps two axes.
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
/// The positions start, start + step, ... before `stop` along `axis`. Negative ones count from the end.
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop, int64_t step = 1);
/// Joins tensors whose shapes differ only along `axis`.
Tensor concatenate(const std::vector<Tensor>& parts, int axis);
inline Tensor concatenate(std::initializer_list<Tensor> parts, int axis) {
  return concatenate(std::vector(parts), axis);
}
/// The reverse: parts of these sizes.
Tensors split(const Tensor& x, int axis, const std::vector<int64_t>& sizes);
/// Reverses the order along `axis`.
Tensor flip(const Tensor& x, int axis);
/// Adds zeros at both ends of `axis`.
Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after);

/// The name of a tensor that holds NaN or infinity, if one does.
std::optional<std::string> find_non_finite(const NamedTensors& tensors);

/// Along the last axis.
Tensor softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x);

}  // namespace spool

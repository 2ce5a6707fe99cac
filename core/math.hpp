// Arithmetic, reductions and rearrangements of tensors, on any device. Nothing here is recorded on a tape:
// autograd/ops.hpp has the differentiable twins.
#pragma once

#include <optional>
#include <spool/core/elementwise.hpp>
#include <spool/core/tensor.hpp>

namespace spool {
namespace detail {

/// f(x, y) for each element, with NumPy's broadcasting. Given the only handle to x, it may reuse x's memory.
Tensor map(Function function, Tensor x, const Tensor& y);
Tensor map(Function function, Tensor x, float y = 0);
/// x = f(x, y) in place; y is broadcast to x.
Tensor& update(Function function, Tensor& x, const Tensor& y);
Tensor& update(Function function, Tensor& x, float y);

/// The inverse of `slice`: writes `part` into `whole` at start, start + step, ... along `axis`.
void paste(const Tensor& part, Tensor& whole, int axis, int64_t start, int64_t step = 1);

/// The axes with which `permute` undoes a permutation.
std::vector<int> inverse_permutation(const std::vector<int>& axes);

}  // namespace detail

#define SPOOL_ENTRY(name, ...) \
  inline Tensor name(Tensor x) { return detail::map(detail::Function::name, std::move(x)); }
SPOOL_UNARY_FUNCTIONS(SPOOL_ENTRY)
#undef SPOOL_ENTRY

// + - * / broadcast as NumPy does. += -= *= /= change their left side in place, for every handle to it.
#define SPOOL_OPERATOR(symbol, name)                                                                                \
  inline Tensor operator symbol(Tensor x, const Tensor& y) {                                                        \
    return detail::map(detail::Function::name, std::move(x), y);                                                    \
  }                                                                                                                 \
  inline Tensor operator symbol(Tensor x, float y) { return detail::map(detail::Function::name, std::move(x), y); } \
  inline Tensor& operator symbol##=(Tensor& x, const Tensor& y) {                                                   \
    return detail::update(detail::Function::name, x, y);                                                            \
  }                                                                                                                 \
  inline Tensor& operator symbol##=(Tensor& x, float y) { return detail::update(detail::Function::name, x, y); }    \
  inline Tensor operator symbol(float x, const Tensor& y) { return Tensor::full({}, x, y.device()) symbol y; }
SPOOL_OPERATOR(+, add)
SPOOL_OPERATOR(-, subtract)
SPOOL_OPERATOR(*, multiply)
SPOOL_OPERATOR(/, divide)
#undef SPOOL_OPERATOR
inline Tensor operator-(Tensor x) { return negate(std::move(x)); }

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

/// Over all elements, to a scalar.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);
Tensor max(const Tensor& x);
/// Along one axis.
Tensor sum(const Tensor& x, int axis, ReduceOptions options = {});
Tensor mean(const Tensor& x, int axis, ReduceOptions options = {});
Tensor max(const Tensor& x, int axis, ReduceOptions options = {});

/// The int64 position of the first maximum, or NaN, along the last axis, on the CPU: (..., C) -> (...).
Tensor argmax(const Tensor& x);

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
/// Adds zeros at both ends of `axis`.
Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after);

/// The name of a tensor that holds NaN or infinity, if one does.
std::optional<std::string> find_non_finite(const NamedTensors& tensors);

/// Along the last axis.
Tensor softmax(const Tensor& x);
Tensor log_softmax(const Tensor& x);

}  // namespace spool

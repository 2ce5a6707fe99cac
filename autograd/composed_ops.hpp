// Functions that are made of other ones, and so need no backward rule. Each takes a tensor or a variable, and gives the
// same kind.
#pragma once

#include <spool/autograd/ops.hpp>

namespace spool {
namespace detail {

template <class T>
concept Value = std::convertible_to<T, Variable>;
/// Tensor, or else Variable, also for a Parameter.
template <class T>
using Plain = std::conditional_t<std::is_same_v<T, Tensor>, Tensor, Variable>;

inline Tensor reshaped(const Tensor& x, const Shape& shape) { return x.reshape(shape); }
inline Variable reshaped(const Variable& x, const Shape& shape) { return reshape(x, shape); }

/// Calls reduce(x, axis, options) for each axis, the last first, so that the others keep their numbers.
template <class T, class Reduce>
T reduce_axes(T x, std::vector<int> axes, ReduceOptions options, const Reduce& reduce) {
  for (int& axis : axes) axis = x.shape().position(axis);
  std::sort(axes.rbegin(), axes.rend());
  require(std::adjacent_find(axes.begin(), axes.end()) == axes.end(), "a reduction", "an axis of ", x.shape(),
          " is named twice.");
  for (const int axis : axes) x = reduce(x, axis, options);
  return x;
}

}  // namespace detail

template <detail::Value T>
detail::Plain<T> min(const T& x) {
  return -max(-x);
}
template <detail::Value T>
detail::Plain<T> min(const T& x, int axis, ReduceOptions options = {}) {
  return -max(-x, axis, options);
}
/// To compare each element with a number, use `minimum`.
void min(const detail::Value auto& x, std::floating_point auto number) = delete;

// Over several axes, as in mean(images, {1, 2}).
#define SPOOL_REDUCTION(name)                                                                                        \
  template <detail::Value T>                                                                                         \
  detail::Plain<T> name(const T& x, const std::vector<int>& axes, ReduceOptions options = {}) {                      \
    return detail::reduce_axes<detail::Plain<T>>(x, axes, options, [](const auto&... all) { return name(all...); }); \
  }
SPOOL_REDUCTION(sum)
SPOOL_REDUCTION(mean)
SPOOL_REDUCTION(max)
SPOOL_REDUCTION(min)
#undef SPOOL_REDUCTION

struct VarianceOptions {
  bool keep_axis = false;
  int64_t correction = 1;  // the sum of squares is divided by the count less this, as in PyTorch
};

template <detail::Value T>
detail::Plain<T> variance(const T& x, const std::vector<int>& axes, VarianceOptions options = {}) {
  int64_t count = 1;
  for (const int axis : axes) count *= x.shape()[axis];
  return sum(square(x - mean(x, axes, {.keep_axis = true})), axes, {options.keep_axis}) /
         static_cast<float>(std::max<int64_t>(count - options.correction, 0));
}
template <detail::Value T>
detail::Plain<T> variance(const T& x, int axis, VarianceOptions options = {}) {
  return variance(x, std::vector{axis}, options);
}
template <detail::Value T>
detail::Plain<T> variance(const T& x) {
  return variance(detail::reshaped(x, {x.shape().elements()}), 0);
}

template <detail::Value T>
detail::Plain<T> softmax(const T& x, int axis) {
  if (x.shape().position(axis) == x.shape().rank() - 1) return softmax(x);
  return transpose(softmax(transpose(x, axis, -1)), axis, -1);
}
template <detail::Value T>
detail::Plain<T> log_softmax(const T& x, int axis) {
  if (x.shape().position(axis) == x.shape().rank() - 1) return log_softmax(x);
  return transpose(log_softmax(transpose(x, axis, -1)), axis, -1);
}

/// Into `count` equal parts.
template <detail::Value T>
std::vector<detail::Plain<T>> split(const T& x, int axis, int64_t count) {
  detail::require(count > 0 && x.shape()[axis] % count == 0, "split", "axis ", axis, " of ", x.shape(),
                  " cannot be cut into ", count, " equal parts. Give their sizes.");
  return split(x, axis, std::vector(count, x.shape()[axis] / count));
}

/// Joins parts of one shape along a new axis.
template <detail::Value T = Variable>
detail::Plain<T> stack(const std::vector<T>& parts, int axis = 0) {
  std::vector<detail::Plain<T>> thicker;
  for (const T& part : parts) {
    Shape shape = part.shape();
    shape.push_back(1);
    for (int at = shape.rank() - 1; at > shape.position(axis); --at) std::swap(shape[at], shape[at - 1]);
    thicker.push_back(detail::reshaped(part, shape));
  }
  return concatenate(thicker, axis);
}
inline Tensor stack(std::initializer_list<Tensor> parts, int axis = 0) { return stack(std::vector(parts), axis); }

}  // namespace spool

// The op cases draw their random shapes and options from here. This also declares the parts of their table.
#pragma once

#include <spool/apps/check/op_cases.hpp>

namespace spool::app {

namespace ref = reference;
using ref::Array;

std::vector<OpCase> layer_cases();
std::vector<OpCase> loss_cases();
std::vector<OpCase> sequence_cases();

inline int64_t pick(Random& random, const std::vector<int64_t>& choices) {
  return choices[random.below(std::ssize(choices))];
}
inline int64_t between(Random& random, int64_t low, int64_t high) { return low + random.below(high - low + 1); }
inline bool coin(Random& random) { return random.below(2) == 1; }
inline int64_t any_channels(Random& random) { return pick(random, {1, 2, 3, 7, 8, 16, 17, 24, 33, 64, 70}); }
inline int any_axis(Random& random, const Shape& shape) {
  return static_cast<int>(between(random, -shape.rank(), shape.rank() - 1));
}
inline Extent any_extent(Random& random, int64_t low, int64_t high) {
  return {between(random, low, high), between(random, low, high)};
}

/// Mostly small sizes, with one that may span several packets or chunks.
inline Shape any_shape(Random& random, int64_t least_rank = 1) {
  Shape shape;
  for (int64_t rank = between(random, least_rank, 4); rank > 0; --rank) shape.push_back(pick(random, {1, 2, 3, 5}));
  shape[any_axis(random, shape)] = pick(random, {1, 4, 16, 17, 37, 300, shape.elements() < 10 ? 5000 : 64});
  return shape;
}

/// A shape that broadcasts to `shape`.
inline Shape thinned(Random& random, const Shape& shape) {
  Shape result = shape.part(coin(random) ? 0 : static_cast<int>(between(random, 0, shape.rank())), shape.rank());
  for (int axis = 0; axis < result.rank(); ++axis) result[axis] = random.below(3) == 0 ? 1 : result[axis];
  return result;
}

inline Shape any_images(Random& random, Extent least = 1) {
  return {between(random, 1, 3), least.height + random.below(11), least.width + random.below(11), any_channels(random)};
}

inline Array without_axis(Array x, int axis) {
  Shape shape;
  for (int i = 0; i < x.shape.rank(); ++i) {
    if (i != x.shape.position(axis)) shape.push_back(x.shape[i]);
  }
  return {shape, std::move(x.values)};
}

/// Constants for an op, beside its input.
inline Tensor beside(const Variable& x, const Array& values, DType dtype = DType::float32) {
  return Tensor::from(values.shape, values.values).to(dtype).to(x.value().device());
}

}  // namespace spool::app

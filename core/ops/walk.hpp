// Private: broadcasting, and the loop nests in which kernels walk over tensors.
#pragma once

#include <optional>
#include <spool/core/backend/seam.hpp>
#include <spool/core/shape.hpp>
#include <utility>

namespace spool::detail {

/// The distance in elements between neighbours along each axis.
inline Shape steps_of(const Shape& shape) {
  Shape steps = shape;
  int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) step *= std::exchange(steps[axis], step);
  return steps;
}

/// The steps that read a tensor of shape `from` as if it were repeated to fill `to`.
inline Shape broadcast_steps(const Shape& from, const Shape& to) {
  const Shape own = steps_of(from);
  Shape steps = to;
  for (int back = 1; back <= to.rank(); ++back) steps[-back] = back <= from.rank() && from[-back] != 1 ? own[-back] : 0;
  return steps;
}

inline std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast(b, a);
  Shape both = a;
  for (int back = 1; back <= b.rank(); ++back) {
    if (a[-back] == 1) both[-back] = b[-back];
    if (b[-back] != 1 && b[-back] != both[-back]) return std::nullopt;
  }
  return both;
}

/// A loop nest with as few levels as the steps allow, so that the innermost loop is long.
inline seam::Walk make_walk(const Shape& sizes, const Shape& first, const Shape& second) {
  seam::Walk walk;
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    const int last = walk.rank - 1;
    const bool joins =
        last >= 0 && walk.first[last] == first[axis] * sizes[axis] && walk.second[last] == second[axis] * sizes[axis];
    const int level = joins ? last : walk.rank++;
    walk.sizes[level] = sizes[axis] * (joins ? walk.sizes[level] : 1);
    walk.first[level] = first[axis];
    walk.second[level] = second[axis];
  }
  return walk.rank > 0 ? walk : seam::Walk{.rank = 1, .sizes = {1}, .first = {1}, .second = {1}};
}

}  // namespace spool::detail

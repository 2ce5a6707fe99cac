// The shape rules of the functions that only move numbers.
#include <numeric>
#include <spool/core/backend/launch.hpp>
#include <spool/core/math.hpp>
#include <spool/core/ops/walk.hpp>

namespace spool {

using namespace detail;  // NOLINT(google-build-using-namespace)
using seam::Kernels;

namespace {

/// A new tensor of `shape`, read from x with these steps.
Tensor copy_of(const char* op, const Tensor& x, const Shape& shape, const Shape& steps, int64_t offset = 0) {
  Tensor out = Tensor::empty(shape, x.dtype(), x.device());
  launch(op, out, 0, &Kernels::copy, make_walk(shape, steps, steps_of(shape)), size_of(x.dtype()),
         input<void>(x).moving(std::min(x.bytes(), out.bytes())).from(out.size() > 0 ? offset : 0), output<void>(out));
  return out;
}

}  // namespace

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  require(broadcast(x.shape(), shape) == shape, "broadcast_to", x.shape(), " does not broadcast to ", shape, ".");
  return x.shape() == shape ? x : copy_of("broadcast_to", x, shape, broadcast_steps(x.shape(), shape));
}

Tensor permute(const Tensor& x, const std::vector<int>& axes) {
  const Shape own = steps_of(x.shape());
  Shape shape;
  Shape steps;
  unsigned seen = 0;
  for (const int axis : axes) {
    seen |= 1U << x.shape().position(axis);
    shape.push_back(x.shape()[axis]);
    steps.push_back(own[axis]);
  }
  require(shape.rank() == x.rank() && seen + 1 == 1U << x.rank(), "permute", "name each of the ", x.rank(), " axes of ",
          x.shape(), " once.");
  return copy_of("permute", x, shape, steps);
}

std::vector<int> detail::inverse_permutation(const std::vector<int>& axes) {
  const int rank = static_cast<int>(axes.size());
  std::vector<int> inverse(rank);
  for (int i = 0; i < rank; ++i) inverse.at((axes[i] + rank) % rank) = i;
  return inverse;
}

Tensor transpose(const Tensor& x, int first, int second) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[x.shape().position(first)], axes[x.shape().position(second)]);
  return permute(x, axes);
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop, int64_t step) {
  const int64_t size = x.shape()[axis];
  const int64_t first = start < 0 ? start + size : start, last = stop < 0 ? stop + size : stop;
  require(0 <= first && first <= last && last <= size && step > 0, "slice", "from ", start, " to ", stop,
          " in steps of ", step, " is not within axis ", axis, " of ", x.shape(), ".");
  step = std::min(step, size + 1);
  Shape shape = x.shape();
  Shape steps = steps_of(shape);
  const int64_t offset = first * steps[axis];
  shape[axis] = (last - first + step - 1) / step;
  steps[axis] *= step;
  return copy_of("slice", x, shape, steps, offset);
}

Tensor flip(const Tensor& x, int axis) {
  Shape steps = steps_of(x.shape());
  const int64_t last = (x.shape()[axis] - 1) * steps[axis];
  steps[axis] *= -1;
  return copy_of("flip", x, x.shape(), steps, last);
}

Tensors split(const Tensor& x, int axis, const std::vector<int64_t>& sizes) {
  require(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == x.shape()[axis], "split", "the ", sizes.size(),
          " sizes must add up to axis ", axis, " of ", x.shape(), ".");
  Tensors parts;
  int64_t end = 0;
  for (const int64_t size : sizes) {
    end += size;
    parts.push_back(slice(x, axis, end - size, end));
  }
  return parts;
}

void detail::paste(const Tensor& part, Tensor& whole, int axis, int64_t start, int64_t step) {
  if (part.size() == 0) return;
  Shape steps = steps_of(whole.shape());
  const int64_t offset = start * steps[axis];
  steps[axis] *= std::min(step, whole.shape()[axis]);
  launch("paste", whole, 0, &Kernels::copy, make_walk(part.shape(), steps_of(part.shape()), steps),
         size_of(whole.dtype()), input<void>(part.to(whole.dtype())),
         output<void>(whole).moving(part.bytes()).from(offset));
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "concatenate", "there is nothing to join.");
  Shape shape = parts[0].shape();
  DType dtype = parts[0].dtype();
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == shape.rank()) total += shape[axis] = part.shape()[axis];
    require(part.shape() == shape && (part.dtype() == dtype || (is_float(part.dtype()) && is_float(dtype))),
            "concatenate", parts[0].dtype(), " ", parts[0].shape(), " and ", part.dtype(), " ", part.shape(),
            " may differ only along axis ", axis, ".");
    require(part.device() == parts[0].device(), "concatenate", "the parts are on ", parts[0].device(), " and ",
            part.device(), ". Move one with `to`.");
    if (part.dtype() != dtype) dtype = DType::float32;
  }
  shape[axis] = total;
  Tensor whole = Tensor::empty(shape, dtype, parts[0].device());
  int64_t start = 0;
  for (const Tensor& part : parts) detail::paste(part, whole, axis, std::exchange(start, start + part.shape()[axis]));
  return whole;
}

Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after) {
  require(before >= 0 && after >= 0, "pad", "cannot add ", before, " and ", after, " zeros. To cut, use slice.");
  Shape shape = x.shape();
  shape[axis] += before + after;
  Tensor whole = Tensor::zeros(shape, x.dtype(), x.device());
  detail::paste(x, whole, axis, before);
  return whole;
}

}  // namespace spool

// The shape rules of sums, maxima and softmax.
#include <cmath>
#include <spool/core/backend/launch.hpp>
#include <spool/core/math.hpp>
#include <spool/core/ops/walk.hpp>

namespace spool {

using namespace detail;  // NOLINT(google-build-using-namespace)
using seam::Kernels;

namespace {

/// Reduces the axes from `first` up to, but without, `last`.
Tensor reduce(seam::Reduction reduction, const Tensor& x, int first, int last, bool keep_axes) {
  const char* op = reduction == seam::Reduction::sum ? "sum" : "max";
  const Shape& from = x.shape();
  const seam::Axis axis{from.part(0, first).elements(), from.part(first, last).elements(),
                        from.part(last, from.rank()).elements()};
  require(axis.length > 0 || reduction == seam::Reduction::sum, op, "the tensor ", from, " has no values to compare.");
  Shape shape;
  for (int i = 0; i < from.rank(); ++i) {
    const bool reduced = first <= i && i < last;
    if (keep_axes || !reduced) shape.push_back(reduced ? 1 : from[i]);
  }
  Tensor out = Tensor::empty(shape, DType::float32, x.device());
  launch(op, out, 0, &Kernels::reduce, reduction, axis, input(is_integer(x.dtype()) ? x.to(DType::float32) : x),
         output<float>(out));
  return out;
}

Tensor softmax_rows(const char* op, const Tensor& x, bool logarithm) {
  require(x.rank() > 0, op, "the input is a scalar; it needs an axis to sum over.");
  Tensor y = Tensor::empty(x.shape(), DType::float32, x.device());
  launch(op, y, 0, &Kernels::softmax, x.shape().part(0, x.rank() - 1).elements(), x.shape()[-1], logarithm, input(x),
         output<float>(y));
  return y;
}

}  // namespace

Tensor sum(const Tensor& x) { return reduce(seam::Reduction::sum, x, 0, x.rank(), false); }

Tensor mean(const Tensor& x) { return sum(x) / static_cast<float>(x.size()); }

Tensor max(const Tensor& x) { return reduce(seam::Reduction::max, x, 0, x.rank(), false); }

Tensor sum(const Tensor& x, int axis, ReduceOptions options) {
  axis = x.shape().position(axis);
  return reduce(seam::Reduction::sum, x, axis, axis + 1, options.keep_axis);
}

Tensor mean(const Tensor& x, int axis, ReduceOptions options) {
  return sum(x, axis, options) / static_cast<float>(x.shape()[axis]);
}

Tensor max(const Tensor& x, int axis, ReduceOptions options) {
  axis = x.shape().position(axis);
  return reduce(seam::Reduction::max, x, axis, axis + 1, options.keep_axis);
}

Tensor argmax(const Tensor& x, int axis, ReduceOptions options) {
  const int64_t length = x.shape()[axis];
  require(0 < length && length <= 1 << 24, "argmax", "axis ", axis, " of ", x.shape(), " needs from 1 to 2^24 values.");
  const Tensor wins = map(Function::equal, x, max(x, axis, {.keep_axis = true})) + map(Function::not_equal, x, x);
  const Tensor from_end = length - positions_along(x.shape(), axis, x.device());
  return length - max(wins.to(DType::float32) * from_end, axis, options).to(DType::int64);
}

Tensor sum_to(Tensor x, const Shape& shape) {
  require(broadcast(shape, x.shape()) == x.shape(), "sum_to", shape, " does not broadcast to ", x.shape(), ".");
  const int extra = x.rank() - shape.rank();
  const auto repeated = [&](int axis) { return axis < extra || shape[axis - extra] == 1; };
  for (int first = 0; first < x.rank(); ++first) {
    int last = first;
    while (last < x.rank() && repeated(last)) ++last;
    if (x.shape().part(first, last).elements() != 1) x = reduce(seam::Reduction::sum, x, first, last, true);
  }
  return x.reshape(shape);
}

std::optional<std::string> find_non_finite(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!std::isfinite(sum(tensor.to(DType::float32)).item())) return name;
  }
  return std::nullopt;
}

Tensor softmax(const Tensor& x) { return softmax_rows("softmax", x, false); }

Tensor log_softmax(const Tensor& x) { return softmax_rows("log_softmax", x, true); }

}  // namespace spool

// The shape rules of the functions in math.hpp.
#include <spool/core/math.hpp>

#include <cmath>
#include <numeric>
#include <optional>
#include <spool/core/launch.hpp>
#include <utility>

namespace spool {

using detail::Function;
using detail::require;
using seam::Kernels;

namespace {

/// The distance in elements between neighbours along each axis.
Shape steps_of(const Shape& shape) {
  Shape steps = shape;
  int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) step *= std::exchange(steps[axis], step);
  return steps;
}

/// The steps that read a tensor of shape `from` as if it were repeated to fill `to`.
Shape broadcast_steps(const Shape& from, const Shape& to) {
  const Shape own = steps_of(from);
  Shape steps = to;
  for (int back = 1; back <= to.rank(); ++back) steps[-back] = back <= from.rank() && from[-back] != 1 ? own[-back] : 0;
  return steps;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast(b, a);
  Shape both = a;
  for (int back = 1; back <= b.rank(); ++back) {
    if (a[-back] == 1) both[-back] = b[-back];
    if (b[-back] != 1 && b[-back] != both[-back]) return std::nullopt;
  }
  return both;
}

/// A loop nest with as few levels as the steps allow, so that the innermost loop is long.
seam::Walk make_walk(const Shape& sizes, const Shape& first, const Shape& second) {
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

const char* name_of(Function function) {
#define SPOOL_UNARY(name, ...) #name, #name "_gradient",
#define SPOOL_BINARY(name, ...) #name,
  constexpr std::array names{SPOOL_UNARY_FUNCTIONS(SPOOL_UNARY) SPOOL_BINARY_FUNCTIONS(SPOOL_BINARY)};
#undef SPOOL_UNARY
#undef SPOOL_BINARY
  return names.at(static_cast<size_t>(function));
}

Tensor reuse_or_allocate(const Tensor& x, const Shape& shape, DType dtype) {
  return x.unique() && x.shape() == shape && x.dtype() == dtype ? x : Tensor::empty(shape, dtype, x.device());
}

/// Floats of two kinds meet in float32, but a scalar follows the other operand.
DType common_dtype(const Tensor& x, const Tensor& y) {
  if (x.dtype() == y.dtype()) return x.dtype();
  return (x.rank() == 0) == (y.rank() == 0) ? DType::float32 : x.rank() == 0 ? y.dtype() : x.dtype();
}

void map_into(Function function, const Tensor& x, const Tensor& y, Tensor& out) {
  const Shape& shape = out.shape();
  const seam::Walk walk = make_walk(shape, broadcast_steps(x.shape(), shape), broadcast_steps(y.shape(), shape));
  launch(name_of(function), out, 0, &Kernels::map, function, walk, input(x), input(y), 0.0F, output(out));
}

void map_into(Function function, const Tensor& x, float y, Tensor& out) {
  const seam::Walk walk{.rank = 1, .sizes = {x.size()}, .first = {1}, .second = {0}};
  launch(name_of(function), out, 0, &Kernels::map, function, walk, input(x), seam::In{}, y, output(out));
}

/// An operand that starts `offset` elements into its tensor.
template <class T>
struct Shifted {
  Operand<T> operand;
  int64_t offset;

  T* address(const char* op, Device device) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    auto* start = static_cast<Byte*>(operand.address(op, device));
    return start == nullptr ? nullptr : start + offset * size_of(operand.tensor->dtype());
  }
};

/// A new tensor of `shape`, read from x with these steps.
Tensor gather(const char* op, const Tensor& x, const Shape& shape, const Shape& steps, int64_t offset = 0) {
  Tensor out = Tensor::empty(shape, x.dtype(), x.device());
  launch(op, out, 0, &Kernels::copy, make_walk(shape, steps, steps_of(shape)), size_of(x.dtype()),
         Shifted<const void>{input<void>(x).moving(std::min(x.bytes(), out.bytes())), out.size() > 0 ? offset : 0},
         output<void>(out));
  return out;
}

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
  launch(op, out, 0, &Kernels::reduce, reduction, axis, input(x), output<float>(out));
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

Tensor detail::map(Function function, Tensor x, const Tensor& y) {  // NOLINT(performance-unnecessary-value-param)
  const auto shape = broadcast(x.shape(), y.shape());
  require(shape.has_value(), name_of(function), "the shapes ", x.shape(), " and ", y.shape(),
          " do not broadcast: from the last axis on, sizes must be equal or 1.");
  Tensor out = reuse_or_allocate(x, *shape, common_dtype(x, y));
  map_into(function, x, y, out);
  return out;
}

Tensor detail::map(Function function, Tensor x, float y) {  // NOLINT(performance-unnecessary-value-param)
  Tensor out = reuse_or_allocate(x, x.shape(), x.dtype());
  map_into(function, x, y, out);
  return out;
}

Tensor& detail::update(Function function, Tensor& x, const Tensor& y) {
  require(broadcast(x.shape(), y.shape()) == x.shape(), name_of(function), y.shape(), " does not broadcast to ",
          x.shape(), ".");
  map_into(function, x, y, x);
  return x;
}

Tensor& detail::update(Function function, Tensor& x, float y) {
  map_into(function, x, y, x);
  return x;
}

Tensor clamp(Tensor x, float low, float high) {
  return map(Function::minimum, map(Function::maximum, std::move(x), low), high);
}

Tensor matmul(const Tensor& a, const Tensor& b, MatmulOptions options) {
  return detail::product(a, b, options, detail::product_dtype(a.device()));
}

Tensor detail::product(const Tensor& a, const Tensor& b, MatmulOptions options, DType dtype) {
  require(a.rank() >= 2 && b.rank() >= 2, "matmul", a.shape(), " and ", b.shape(),
          " must both have at least two axes. Reshape a vector to (1, K) or (K, 1).");
  const auto [transpose_a, transpose_b] = options;
  const int64_t rows = a.shape()[transpose_a ? -1 : -2], depth = a.shape()[transpose_a ? -2 : -1];
  const int64_t columns = b.shape()[transpose_b ? -2 : -1], b_depth = b.shape()[transpose_b ? -1 : -2];
  const auto leading = broadcast(a.shape().part(0, a.rank() - 2), b.shape().part(0, b.rank() - 2));
  require(depth == b_depth && leading.has_value(), "matmul", "cannot multiply ", a.shape(),
          transpose_a ? " transposed" : "", " by ", b.shape(), transpose_b ? " transposed" : "",
          ": the shapes must be (..., M, K) and (..., K, N).");
  const auto with_leading = [&](int64_t height, int64_t width) {
    Shape shape = *leading;
    shape.push_back(height);
    shape.push_back(width);
    return shape;
  };
  const auto spread = [&](const Tensor& x) { return broadcast_to(x, with_leading(x.shape()[-2], x.shape()[-1])); };
  const int64_t batch = leading->elements();
  const bool one_product = b.rank() == 2 && !transpose_a;  // all of a's rows meet the same b
  const seam::Matmul sizes{
      one_product ? 1 : batch, one_product ? batch * rows : rows, depth, columns, transpose_a, transpose_b};
  Tensor out = Tensor::empty(with_leading(rows, columns), dtype, a.device());
  launch("matmul", out, 2.0 * static_cast<double>(out.size()) * static_cast<double>(depth), &Kernels::matmul, sizes,
         input(spread(a)), input(one_product ? b : spread(b)), seam::Epilogue{}, output(out));
  return out;
}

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

Tensor argmax(const Tensor& x) {
  require(x.rank() > 0 && x.shape()[-1] > 0, "argmax", "the tensor ", x.shape(), " has no values to compare.");
  const std::vector<double> values = x.to_vector<double>();
  const auto below = [](double a, double b) { return !std::isnan(a) && !(a >= b); };  // NaN wins, as in `max`
  std::vector<int64_t> positions;
  for (auto row = values.begin(); row != values.end(); row += x.shape()[-1])
    positions.push_back(std::max_element(row, row + x.shape()[-1], below) - row);
  return Tensor::from(x.shape().part(0, x.rank() - 1), positions);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  require(broadcast(x.shape(), shape) == shape, "broadcast_to", x.shape(), " does not broadcast to ", shape, ".");
  return x.shape() == shape ? x : gather("broadcast_to", x, shape, broadcast_steps(x.shape(), shape));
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
  return gather("permute", x, shape, steps);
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
  return gather("slice", x, shape, steps, offset);
}

void detail::paste(const Tensor& part, Tensor& whole, int axis, int64_t start, int64_t step) {
  if (part.size() == 0) return;
  Shape steps = steps_of(whole.shape());
  const int64_t offset = start * steps[axis];
  steps[axis] *= std::min(step, whole.shape()[axis]);
  launch("paste", whole, 0, &Kernels::copy, make_walk(part.shape(), steps_of(part.shape()), steps),
         size_of(whole.dtype()), input<void>(part.to(whole.dtype())),
         Shifted<void>{output<void>(whole).moving(part.bytes()), offset});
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

Tensor softmax(const Tensor& x) { return softmax_rows("softmax", x, false); }
Tensor log_softmax(const Tensor& x) { return softmax_rows("log_softmax", x, true); }

}  // namespace spool

// The functions that take or give positions. Elements are looked up as the rows of a table that has one column.
#include <cmath>
#include <numeric>
#include <spool/core/math.hpp>
#include <spool/core/ops/walk.hpp>
#include <spool/core/sequence_math.hpp>

namespace spool {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// As int64 on `device`. Those on the CPU are checked here.
Tensor checked_indices(const char* op, const Tensor& indices, int64_t length, Device device) {
  require(is_integer(indices.dtype()), op, "the indices hold ", indices.dtype(),
          ". Convert them with to(DType::int64).");
  const Tensor wide = indices.to(DType::int64);
  for (int64_t i = 0; wide.device() == Device::cpu() && i < wide.size(); ++i) {
    const int64_t index = wide.data<int64_t>()[i];
    require(0 <= index && index < length, op, "index ", i, " is ", index, ", but must be from 0 to ", length - 1, ".");
  }
  return wide.to(device);
}

/// Where each index points in the whole of x. One that is out of range points beyond x, which a GPU reports.
Tensor flat_positions(const char* op, const Tensor& x, int axis, const Tensor& indices) {
  const Shape &shape = x.shape(), steps = steps_of(shape);
  axis = shape.position(axis);
  bool fits = indices.rank() == x.rank();
  for (int other = 0; fits && other < x.rank(); ++other) fits = other == axis || indices.shape()[other] <= shape[other];
  require(fits, op, "the indices ", indices.shape(), " need as many axes as ", shape, ", and none larger but axis ",
          axis, ".");
  const Tensor given = checked_indices(op, indices, shape[axis], x.device());
  const Tensor inside = minimum(maximum(given, 0), shape[axis] - 1);
  Tensor flat = inside * steps[axis] + map(Function::not_equal, given, inside) * x.size();
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) flat += positions_along(indices.shape(), other, x.device()) * steps[other];
  }
  return flat;
}

/// Moves integers of up to 48 bits by a function of floats, in two parts that float32 holds exactly.
Tensor in_halves(const Tensor& x, const std::function<Tensor(const Tensor&)>& move) {
  constexpr int64_t unit = 1 << 24;
  const auto of = [&](const Tensor& half) { return move(half.to(DType::float32)).to(DType::int64); };
  return of(floor_divide(x, unit)) * unit + of(x % unit);
}

}  // namespace

Tensor arange(int64_t start, int64_t stop, int64_t step) {
  require(step != 0, "arange", "the step must not be 0.");
  Tensor numbers = Tensor::empty({std::max<int64_t>((stop - start + step - (step > 0 ? 1 : -1)) / step, 0)},
                                 DType::int64, Device::cpu());
  auto* to = numbers.mutable_data<int64_t>();
  for (int64_t i = 0; i < numbers.size(); ++i) to[i] = start + i * step;
  return numbers.to(Device::current());
}

Tensor detail::positions_along(const Shape& shape, int axis, Device device) {
  const DeviceScope here(device);
  Shape line = shape;
  for (int other = 0; other < shape.rank(); ++other) line[other] = other == shape.position(axis) ? shape[axis] : 1;
  return arange(shape[axis]).reshape(line);
}

Tensor one_hot(const Tensor& indices, int64_t classes) {
  Shape column = indices.shape();
  column.push_back(1);
  const Tensor labels = checked_indices("one_hot", indices, classes, indices.device()).reshape(column);
  return map(Function::equal, labels.to(DType::float32), positions_along({classes}, 0, indices.device()));
}

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  const Tensor flat = flat_positions("gather", x, axis, indices);
  const auto take = [&](const Tensor& from) { return take_rows(from.reshape({-1, 1}), flat).reshape(indices.shape()); };
  return (is_integer(x.dtype()) ? in_halves(x, take) : take(x)).to(x.dtype());
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& indices, const Tensor& values) {
  require(values.shape() == indices.shape(), "scatter_add", "the values ", values.shape(), " and the indices ",
          indices.shape(), " must have one shape.");
  const Tensor flat = flat_positions("scatter_add", x, axis, indices);
  Tensor sums = x.to(DType::float32).reshape({-1, 1});
  add_rows(sums, flat, is_integer(values.dtype()) ? values.to(DType::float32) : values);
  return sums.reshape(x.shape()).to(is_integer(x.dtype()) ? DType::float32 : x.dtype());
}

Tensor detail::largest_positions(const Tensor& x, int64_t count, int axis) {
  require(0 <= count && count <= x.shape()[axis], "top_k", "axis ", axis, " of ", x.shape(), " has no ", count,
          " values.");
  const Tensor rows = transpose(x, axis, -1);
  Shape shape = rows.shape();
  const int64_t length = std::exchange(shape[-1], count);
  if (x.device() == Device::meta()) return transpose(Tensor::empty(shape, DType::int64, x.device()), axis, -1);
  const std::vector<double> values = rows.to_vector<double>();
  std::vector<int64_t> order(length), best;
  for (auto row = values.begin(); row != values.end(); row += length) {
    const auto rank = [&](int64_t i) { return std::tuple(!std::isnan(row[i]), std::isnan(row[i]) ? 0 : -row[i], i); };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(),
                      [&](int64_t a, int64_t b) { return rank(a) < rank(b); });
    best.insert(best.end(), order.begin(), order.begin() + count);
  }
  return transpose(Tensor::from(shape, best), axis, -1).to(x.device());
}

}  // namespace spool

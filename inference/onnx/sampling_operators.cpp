// The operators that pick positions along an axis, or mix them linearly.
#include <cmath>
#include <numeric>
#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/pooling_ops.hpp>
#include <spool/autograd/selection_ops.hpp>
#include <spool/autograd/sequence_ops.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

using detail::require;

/// Counts negative indices from the end. One that is out of range stays so.
Variable wrapped(const Variable& indices, int64_t size) {
  const auto forward = [=](const Tensors& in) { return where((in[0] < 0) * (in[0] >= -size), in[0] + size, in[0]); };
  return record({"wrap_indices", {{"size", size}}}, {indices}, Keep::nothing, forward, [](Backward&) {});
}

/// The result has `source(i)` of x at each position i.
Value rearranged(Planner& planner, const Value& x, int axis, int64_t size,
                 const std::function<int64_t(int64_t)>& source) {
  require(size >= 0 && x.shape[axis] > 0, "its output", "it has no size.");
  planner.spend(size);
  Integers picks(size);
  for (int64_t i = 0; i < size; ++i) picks[i] = source(i);
  return taken(planner, x, Planner::axis(x, axis), Planner::constant(Tensor::from({size}, picks)));
}

/// `fill` sets the weights of x's positions for each position of the result.
Value mixed(Planner& planner, const Value& x, int axis, int64_t size,
            const std::function<void(int64_t, float*)>& fill) {
  const int64_t own = x.shape[axis];
  planner.spend(checked_shape("its output", {size, own}).elements());
  std::vector<float> weights(size * own);
  for (int64_t i = 0; i < size && own > 0; ++i) fill(i, &weights[i * own]);
  const Value rows = as_rows(planner, x, axis);
  return planner.compute({rows, Planner::constant(Tensor::from({size, own}, weights))}, rows.order,
                         [](const Variables& in) {
                           const PrecisionScope exact(Precision::fp32);
                           const Variable y = dense(convert(in[0], DType::float32), in[1]);
                           return is_integer(in[0].value().dtype()) ? Variable(y.value().to(DType::int64)) : y;
                         });
}

/// Where a position of a resized axis lies in the original.
double origin_of(const Node& node, double position, double from, double to, double exact_to) {
  const std::string mode = node.word("coordinate_transformation_mode", "half_pixel");
  if (mode == "asymmetric") return position * from / exact_to;
  if (mode == "align_corners") return to == 1 ? 0 : position * (from - 1) / (to - 1);
  return mode == "pytorch_half_pixel" && to == 1 ? 0 : (position + 0.5) * from / exact_to - 0.5;
}

Value resized_along(Planner& planner, const Value& x, int axis, double exact_size) {
  const Node& node = planner.node();
  const std::string mode = node.word("mode", "nearest"), rounding = node.word("nearest_mode", "round_prefer_floor");
  const int64_t own = x.shape[axis], size = static_cast<int64_t>(exact_size);
  const auto origin = [&](int64_t i) {
    return origin_of(node, static_cast<double>(i), static_cast<double>(own), static_cast<double>(size), exact_size);
  };
  const auto within = [&](double position) { return std::clamp<int64_t>(std::llround(position), 0, own - 1); };
  if (mode == "nearest") {
    return rearranged(planner, x, axis, size, [&](int64_t i) {
      const double half = rounding.starts_with("round") ? 0.5 : 0;
      return within(rounding == "floor" || rounding == "round_prefer_ceil" ? std::floor(origin(i) + half)
                                                                           : std::ceil(origin(i) - half));
    });
  }
  const double a = node.real("cubic_coeff_a", -0.75F),
               stretch = node.integer("antialias", 0) == 1 ? std::max(static_cast<double>(own) / exact_size, 1.0) : 1;
  const double reach = (mode == "cubic" ? 2 : 1) * stretch;
  return mixed(planner, x, axis, size, [&](int64_t i, float* weights) {
    for (double tap = std::ceil(origin(i) - reach); tap <= origin(i) + reach; ++tap) {
      const double d = std::abs(tap - origin(i)) / stretch;
      if (node.integer("exclude_outside", 0) == 0 || within(tap) == std::llround(tap))
        weights[within(tap)] += static_cast<float>(mode == "linear" ? 1 - d
                                                   : d <= 1         ? ((a + 2) * d - (a + 3)) * d * d + 1
                                                                    : a * (((d - 5) * d + 8) * d - 4));
    }
    const float total = std::accumulate(weights, weights + own, 0.0F);
    std::for_each(weights, weights + own, [&](float& weight) { weight /= total; });
  });
}

Value resized(Planner& planner) {
  const Node& node = planner.node();
  Value x = planner.as_weight(planner.input(0), 0);
  const Order all = plain_order(x.shape.rank());
  const Integers axes = node.integers("axes", {all.begin(), all.end()});
  const std::vector<double> given = planner.numbers(planner.input(planner.has(3) ? 3 : 2)).to_vector<double>();
  require(given.size() == axes.size() && !x.is_integer(), "its sizes",
          "it needs one for each axis of a tensor of floats.");
  std::map<int, double> sizes;  // those that change
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = x.shape.position(static_cast<int>(std::clamp<int64_t>(axes[i], -9, 9)));
    const auto own = static_cast<double>(x.shape[axis]);
    const double size = planner.has(3) ? given[i] : given[i] * own;
    require(size >= 1 && size < 1e6, "its sizes", "they must be from 1 to a million.");
    if (size != own && !(planner.has(3) && size == static_cast<double>(planner.own_shape(x)[axis]))) sizes[axis] = size;
  }
  // spool's own op has PyTorch's usual cases, and is faster.
  const std::string positions = node.word("coordinate_transformation_mode", "half_pixel"),
                    mode = node.word("mode", "nearest");
  const bool linear = mode == "linear" && positions != "asymmetric" && node.integer("antialias", 0) == 0;
  const auto is_usual = [&](int axis) {
    return sizes.contains(axis) && sizes[axis] > 1 &&
           std::fmod(sizes[axis], linear ? 1 : static_cast<double>(x.shape[axis])) == 0;
  };
  if (x.shape.rank() == 4 && sizes.size() == 2 && is_usual(2) && is_usual(3) &&
      (linear || (mode == "nearest" && positions == "asymmetric" && node.word("nearest_mode", "") == "floor"))) {
    const Extent size{std::llround(sizes[2]), std::llround(sizes[3])};
    const ResizeOptions options{linear ? ResizeOptions::Mode::bilinear : ResizeOptions::Mode::nearest,
                                positions == "align_corners"};
    return planner.compute({planner.arranged(x, {0, 2, 3, 1})}, {0, 2, 3, 1},
                           [=](const Variables& in) { return resize(in[0], size, options); });
  }
  for (const auto& [axis, size] : sizes) x = resized_along(planner, x, Planner::axis(planner.input(0), axis), size);
  return x;
}

Value padded(Planner& planner) {
  Value x = planner.as_weight(planner.input(0), 0);
  const Order all = plain_order(x.shape.rank());
  const Integers pads = planner.integers(1),
                 axes = planner.has(3) ? planner.integers(3) : Integers(all.begin(), all.end());
  require(pads.size() == 2 * axes.size() && axes.size() <= all.size(), "its pads", "it needs two for each axis.");
  const std::string mode = planner.node().word("mode", "constant");
  const float fill = planner.scalar(2, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i], after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    require(std::min(before, after) >= 0 && std::max(before, after) < INT32_MAX, "its pads",
            "spool takes them from 0 to 2^31.");
    const int axis = Planner::axis(planner.input(0), axes[i]);
    const int64_t size = x.shape[axis], period = std::max<int64_t>(2 * size - 2, 1);
    const auto source = [&](int64_t at) {
      const int64_t phase = std::abs(at - before) % period;
      return mode == "edge" ? std::clamp<int64_t>(at - before, 0, size - 1) : std::min(phase, period - phase);
    };
    const auto constant = [=, position = x.position(axis)](const Variables& in) {
      return padded_with(in[0], position, before, after, fill);
    };
    x = mode == "constant" ? planner.compute({x}, x.order, constant)
                           : rearranged(planner, x, axis, before + size + after, source);
  }
  return x;
}

Value tiled(Planner& planner) {
  Value x = planner.as_weight(planner.input(0), 0);
  const Shape repeats = checked_shape("its repeats", planner.integers(1));
  require(repeats.rank() == x.shape.rank(), "its repeats", "it needs one for each axis.");
  for (int axis = 0; axis < repeats.rank(); ++axis) {
    const int64_t size = x.shape[axis];
    const bool for_batch = axis == 0 && size == 1 && repeats[0] == planner.fixed_batch();  // as in Expand
    if (repeats[axis] != 1 && !for_batch)
      x = rearranged(planner, x, axis, checked_shape("its output", {size, repeats[axis]}).elements(),
                     [&](int64_t i) { return i % size; });
  }
  return x;
}

Value running_sum(Planner& planner) {
  const Value x = planner.input(0);
  const int axis = Planner::axis(x, planner.numbers(planner.input(1)).item<int64_t>());
  const int64_t size = x.shape[axis], own = 1 - planner.node().integer("exclusive", 0);
  return mixed(planner, x, axis, size, [&](int64_t i, float* weights) {
    planner.node().integer("reverse", 0) == 1 ? std::fill(weights + i + 1 - own, weights + size, 1)
                                              : std::fill(weights, weights + i + own, 1);
  });
}

Value response_normalization(Planner& planner) {
  const Node& node = planner.node();
  const Value x = as_rows(planner, planner.input(0), 1);
  const int64_t channels = x.shape[1], size = std::clamp<int64_t>(node.integer("size", 1), 1, INT32_MAX);
  const Value squares = planner.compute({x}, x.order, [](const Variables& in) { return square(in[0]); });
  const Value sums = mixed(planner, squares, 1, channels, [&](int64_t i, float* weights) {
    std::fill(weights + std::max<int64_t>(i - (size - 1) / 2, 0), weights + std::min(i + size / 2 + 1, channels),
              node.real("alpha", 1e-4F) / static_cast<float>(size));
  });
  return planner.compute({x, sums}, x.order,
                         [bias = node.real("bias", 1), beta = node.real("beta", 0.75F)](const Variables& in) {
                           return in[0] * exp(log(in[1] + bias) * -beta);
                         });
}

Value gathered_elements(Planner& planner) {
  const Value x = planner.plain(planner.as_weight(planner.input(0), 0));
  const int axis = Planner::axis(x, planner.node().integer("axis", 0));
  return planner.compute({x, planner.plain(planner.input(1))}, x.order,
                         [=](const Variables& in) { return gather(in[0], axis, wrapped(in[1], in[0].shape()[axis])); });
}

/// The indices' last axis names a position along each of x's first axes.
Value gathered_by_tuples(Planner& planner) {
  const Value x = planner.input(0), tuples = planner.plain(planner.input(1));
  require(tuples.shape.rank() > 0 && 0 < tuples.shape[-1] && tuples.shape[-1] <= x.shape.rank(), "its indices",
          tuples.shape, " do not fit ", x.shape, ".");
  const Shape named = x.shape.part(0, static_cast<int>(tuples.shape[-1])),
              count = tuples.shape.part(0, tuples.shape.rank() - 1);
  Shape flat{named.elements()};
  for (const int64_t size : x.shape.part(named.rank(), x.shape.rank())) flat.push_back(size);
  const Value rows = planner.compute({tuples}, plain_order(count.rank()), [=](const Variables& in) {
    Tensor row = slice(in[0].value(), -1, 0, 1) * 0;
    for (int axis = 0; axis < named.rank(); ++axis)
      row = row * named[axis] + wrapped(slice(in[0], -1, axis, axis + 1), named[axis]).value();
    return row.reshape(count);
  });
  return taken(planner, planner.reshaped(x, flat), 0, rows);
}

}  // namespace

Variable padded_with(const Variable& x, int axis, int64_t before, int64_t after, float fill) {
  Variable wider = pad(x, axis, before, after);
  if (fill == 0) return wider;
  Shape line;
  for (int other = 0; other < x.shape().rank(); ++other) line.push_back(other == axis ? x.shape()[axis] : 1);
  return where(pad(Tensor::full(line, 1, x.value().device()), axis, before, after), wider,
               Tensor::full({}, fill, x.value().device()).to(x.value().dtype()));
}

Value taken(Planner& planner, const Value& x, int axis, const Value& indices) {
  const int count = indices.shape.rank();
  Order front = x.order, order;
  std::erase(front, axis);
  for (int i = 0; i < count; ++i) order.push_back(axis + i);
  for (const int other : front) order.push_back(other < axis ? other : other + count - 1);
  front.insert(front.begin(), axis);
  return planner.compute(
      {planner.arranged(planner.as_weight(x, 0), front), planner.plain(indices)}, order, [](const Variables& in) {
        const Shape own = in[0].shape(), rest = own.part(1, own.rank());
        const Variable table = reshape(in[0], {own[0], rest.elements()}), rows = wrapped(in[1], own[0]);
        Shape shape = rows.shape();
        for (const int64_t size : rest) shape.push_back(size);
        if (!is_integer(table.value().dtype())) return reshape(embedding(table, rows), shape);
        return reshape(
            gather(table, 0, broadcast_to(reshape(rows, {-1, 1}), {rows.shape().elements(), rest.elements()})), shape);
      });
}

Operators sampling_operators() {
  return {
      {"CumSum", {running_sum, "exclusive=0|1 reverse"}},
      {"GatherElements", {gathered_elements, "axis"}},
      {"GatherND", {gathered_by_tuples, "batch_dims=0"}},
      {"LRN", {response_normalization, "alpha beta bias size"}},
      {"Pad", {padded, "mode=constant|edge|reflect"}},
      {"Resize",
       {resized,
        "mode=nearest|linear|cubic "
        "coordinate_transformation_mode=half_pixel|pytorch_half_pixel|align_corners|asymmetric "
        "nearest_mode antialias axes cubic_coeff_a exclude_outside extrapolation_value "
        "keep_aspect_ratio_policy=stretch"}},
      {"Tile", {tiled}},
  };
}

}  // namespace spool::onnx

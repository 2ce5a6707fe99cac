// The operators that make constants, and those that only move numbers.
#include <cmath>
#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/selection_ops.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

using detail::require;

Value list_of(const Integers& numbers) { return Planner::constant(Tensor::from({std::ssize(numbers)}, numbers)); }

Value constant(Planner& planner) {
  require(planner.node().attributes.size() == 1, "its value", "it needs just one.");
  const auto& [name, given] = *planner.node().attributes.begin();
  if (name == "value") {
    require(given.value.defined(), "its value", "its type is not one that spool reads. Export the model in float32.");
    return Planner::constant(given.value);
  }
  const Tensor list = name.starts_with("value_int") ? Tensor::from({std::ssize(given.whole)}, given.whole)
                                                    : Tensor::from({std::ssize(given.fractions)}, given.fractions);
  return Planner::constant(name.ends_with('s') ? list : list.reshape({}));
}

Value constant_of_shape(Planner& planner) {
  const Shape shape = checked_shape("its shape", planner.integers(0));
  const auto& attributes = planner.node().attributes;
  const Tensor value = attributes.contains("value") ? attributes.at("value").value : Tensor::zeros({});
  require(value.defined(), "its value", "its type is not one that spool reads.");
  planner.spend(shape.elements());
  return Planner::constant(broadcast_to(value.reshape({}), shape));
}

Value range(Planner& planner) {
  const auto scalar = [&](size_t i) { return planner.numbers(planner.input(i)).reshape({}); };
  const double count = std::ceil((scalar(1).item<double>() - scalar(0).item<double>()) / scalar(2).item<double>());
  require(count <= 0x1p36, "its output", "it would never end.");
  const auto length = static_cast<int64_t>(std::max(count, 0.0));
  planner.spend(length);
  return Planner::constant(arange(length) * scalar(2) + scalar(0));
}

/// A position that may count from the end or lie beyond the ends.
int64_t clamped(int64_t position, int64_t size, int64_t lowest, int64_t highest) {
  return std::max(lowest, std::min(position < 0 ? position + size : position, highest));
}

Value shape_of(Planner& planner) {
  const Shape shape = planner.input(0).shape;
  const int64_t rank = shape.rank(), start = clamped(planner.node().integer("start", 0), rank, 0, rank);
  return list_of(
      {shape.begin() + start, shape.begin() + clamped(planner.node().integer("end", rank), rank, start, rank)});
}

/// The older exporter merges equal weights, and gives each its own name back in this way.
Value identity(Planner& planner) {
  Value x = planner.input(0);
  if (x.is_constant() && x.constant.source == planner.node().inputs[0]) x.constant.name = planner.node().outputs[0];
  return x;
}

Value reshape_to(Planner& planner) {
  const Value x = planner.input(0);
  return planner.reshaped_for_batch(x, [&] {
    Integers sizes = planner.integers(1);
    const Changes& changes = planner.imported.changes;
    if (planner.node_number() > changes.head && !x.is_constant() && !sizes.empty())
      std::replace(sizes.begin() + (sizes.empty() ? 0 : 1), sizes.end(), changes.own_classes, changes.classes);
    const auto open = static_cast<size_t>(std::find(sizes.begin(), sizes.end(), -1) - sizes.begin());
    for (size_t i = 0; i < std::min<size_t>(sizes.size(), Shape::max_rank); ++i) {
      if (sizes[i] == 0 && planner.node().integer("allowzero", 0) == 0) sizes[i] = x.shape[static_cast<int>(i)];
    }
    if (open < sizes.size()) {
      sizes[open] = 1;
      sizes[open] = x.shape.elements() / std::max<int64_t>(checked_shape("its shape", sizes).elements(), 1);
    }
    return checked_shape("its shape", sizes);
  });
}

Value flatten_at(Planner& planner) {
  const Value x = planner.input(0);
  const int rank = x.shape.rank(), axis = static_cast<int>(clamped(planner.node().integer("axis", 1), rank, 0, rank));
  return planner.reshaped_for_batch(x, [&] {
    return Shape{x.shape.part(0, axis).elements(), x.shape.part(axis, rank).elements()};
  });
}

/// Whether `axis`, of so many, is among these.
bool is_named(const Integers& axes, int64_t axis, int64_t rank) {
  return std::count(axes.begin(), axes.end(), axis) + std::count(axes.begin(), axes.end(), axis - rank) > 0;
}

Value squeeze(Planner& planner) {
  const Value x = planner.input(0);
  const Integers axes = planner.integers(1);
  const Shape own = planner.own_shape(x);
  Shape shape;
  bool drops_batch = false;
  for (int axis = 0; axis < own.rank(); ++axis) {
    const bool goes = axes.empty() ? own[axis] == 1 : is_named(axes, axis, own.rank());
    if (!goes) shape.push_back(x.shape[axis]);
    drops_batch = drops_batch || (goes && axis == x.batch_axis);
  }
  return drops_batch ? planner.reshaped_for_batch(x, {}) : planner.reshaped(x, shape);
}

Value unsqueeze(Planner& planner) {
  const Value x = planner.input(0);
  const Integers axes = planner.integers(1);
  const int64_t rank = x.shape.rank() + std::ssize(axes);
  Shape shape;
  for (int axis = 0, old = 0; axis < rank; ++axis) shape.push_back(is_named(axes, axis, rank) ? 1 : x.shape[old++]);
  return planner.reshaped(x, shape);
}

Value transposed(Planner& planner) {
  Value x = planner.input(0);
  const Order all = plain_order(x.shape.rank());
  const Integers given = planner.node().integers("perm", {all.rbegin(), all.rend()});
  require(std::is_permutation(given.begin(), given.end(), all.begin(), all.end()), "its perm",
          "it must name each axis of ", x.shape, " once.");
  const std::vector<int> axes(given.begin(), given.end());
  x.shape = stored_shape(x.shape, axes);
  x.order = after_permuting(x.order, axes);
  return x;
}

Value expand(Planner& planner) {
  const Value x = planner.as_weight(planner.input(0), 0);
  Shape shape = checked_shape("its shape", planner.integers(1)), longer;
  const int rank = std::max(shape.rank(), x.shape.rank());
  Shape both;
  for (int axis = -rank; axis < 0; ++axis) {
    longer.push_back(-axis > x.shape.rank() ? 1 : x.shape[axis]);
    const int64_t wanted = -axis > shape.rank() ? 1 : shape[axis];
    const bool for_batch = axis == -rank && wanted == planner.fixed_batch();  // the op that takes it will broadcast it
    both.push_back(wanted == 1 || for_batch ? longer[-1] : wanted);
  }
  const Value from = longer == x.shape ? x : planner.reshaped(x, longer);
  return planner.compute({from}, from.order, [stored = stored_shape(both, from.order)](const Variables& in) {
    return broadcast_to(in[0], stored);
  });
}

Value join(Planner& planner) {
  std::vector<Value> parts;
  Value samples;
  for (size_t i = 0; i < std::max<size_t>(planner.node().inputs.size(), 1); ++i) {
    parts.push_back(planner.input(i));
    require(parts[i].shape.rank() == parts[0].shape.rank(), "its inputs", parts[0].shape, " and ", parts[i].shape,
            " cannot be joined.");
    if (i == 0 || parts[i].batch_axis >= 0) samples = parts[i];
  }
  const int axis = Planner::axis(samples, planner.node().integer("axis", 0));
  const Order order = align(planner, parts);
  for (Value& part : parts) {  // such as a class token, which has one row for a fixed batch
    if (samples.batch_axis < 0 || part.shape[samples.batch_axis] != 1) continue;
    Shape stored = part.stored();
    stored[part.position(samples.batch_axis)] = samples.shape[samples.batch_axis];
    part = planner.compute({part}, order, [=](const Variables& in) { return broadcast_to(in[0], stored); });
  }
  if (parts.size() == 1) return parts[0];
  return planner.compute(
      parts, order, [position = position_in(order, axis)](const Variables& in) { return concatenate(in, position); });
}

Value part_of(Planner& planner, const Value& x, int axis, int64_t start, int64_t stop, int64_t step = 1) {
  if (start == 0 && stop == x.shape[axis] && step == 1) return x;
  Value part = planner.move(x, x.order, [=, position = x.position(axis)](const Variables& in) {
    return slice(in[0], position, start, stop, step);
  });
  part.batch_axis = x.batch_axis;
  part.batch_step = x.batch_step;
  return part;
}

Value sliced(Planner& planner) {
  Value x = planner.input(0);
  const Integers starts = planner.integers(1), ends = planner.integers(2), axes = planner.integers(3),
                 steps = planner.integers(4);
  const auto fits = [&](const Integers& list) { return list.empty() || list.size() == starts.size(); };
  require(ends.size() == starts.size() && fits(axes) && fits(steps) && starts.size() <= Shape::max_rank, "its inputs",
          "their lengths differ.");
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t given = axes.empty() ? static_cast<int64_t>(i) : axes[i],
                  step = steps.empty() ? 1 : std::max(steps[i], -INT64_MAX);
    if (starts[i] == 0 && ends[i] >= INT32_MAX && step == 1) continue;
    const int axis = Planner::axis(x, given);
    const int64_t size = x.shape[axis];
    if (step < 0) {
      const int64_t start = size - 1 - clamped(starts[i], size, 0, size - 1),
                    stop = size - 1 - clamped(ends[i], size, -1, size - 1);
      const Value turned =
          planner.compute({planner.as_weight(x, 0)}, x.order,
                          [position = x.position(axis)](const Variables& in) { return flip(in[0], position); });
      x = part_of(planner, turned, axis, start, std::max(start, stop), -step);
    } else {
      const int64_t start = clamped(starts[i], size, 0, size);
      x = part_of(planner, x, axis, start, clamped(ends[i], size, start, size), step);
    }
  }
  return x;
}

/// Into parts of these sizes, or of one size as far as it goes.
Value split_into(Planner& planner, Integers sizes, bool repeated) {
  const Value x = planner.input(0);
  const int axis = Planner::axis(x, planner.node().integer("axis", 0));
  Value parts;
  for (int64_t start = 0, i = 0; repeated ? start < x.shape[axis] : i < std::ssize(sizes); ++i) {
    const int64_t size = repeated ? std::min(sizes.at(0), x.shape[axis] - start) : sizes[i];
    require(size >= (repeated ? 1 : 0) && size <= x.shape[axis] - start && i < 1000, "its sizes", "they do not fit ",
            x.shape, ", or are over 1,000.");
    parts.items.push_back(part_of(planner, x, axis, start, start + size));
    start += size;
  }
  return parts;
}

Value split_outputs(Planner& planner) {
  const Value x = planner.input(0);
  const int64_t count = std::ssize(planner.node().outputs),
                size = x.shape[Planner::axis(x, planner.node().integer("axis", 0))];
  Value parts = planner.has(1) ? split_into(planner, planner.integers(1), false)
                               : split_into(planner, {(size + count - 1) / count}, true);
  require(std::ssize(parts.items) == count, "its outputs", x.shape, " does not give ", count, " parts.");
  return parts;
}

Value split_sequence(Planner& planner) {
  const bool repeated = !planner.has(1) || planner.input(1).shape.rank() == 0;
  return split_into(planner, planner.has(1) ? planner.integers(1) : Integers{1}, repeated);
}

Value item_of(Planner& planner) {
  const std::vector<Value> items = planner.input(0).items;
  const auto at = planner.numbers(planner.input(1)).item<int64_t>();
  require(-std::ssize(items) <= at && at < std::ssize(items), "its position", "the sequence has no item ", at, ".");
  return items[at < 0 ? at + std::ssize(items) : at];
}

Value gathered(Planner& planner) {
  const Value x = planner.input(0);
  const int64_t given = planner.node().integer("axis", 0);
  if (!planner.input(1).is_constant()) return taken(planner, x, Planner::axis(x, given), planner.input(1));
  const Tensor indices = planner.numbers(planner.input(1));
  Integers picks = indices.to_vector<int64_t>();
  Value anywhere = x;
  anywhere.batch_axis = -1;
  const int axis = Planner::axis(anywhere, given);
  const int64_t size = planner.own_shape(x)[axis];
  bool in_order = true;
  for (int64_t i = 0; i < std::ssize(picks); ++i) {
    require(-size <= picks[i] && picks[i] < size, "its indices", x.shape, " has no position ", picks[i], " along axis ",
            axis, ".");
    picks[i] += picks[i] < 0 ? size : 0;
    in_order = in_order && picks[i] == picks[0] + i;
  }
  Shape shape = x.shape.part(0, axis);
  for (const int64_t length : indices.shape()) shape.push_back(length);
  for (const int64_t length : x.shape.part(axis + 1, x.shape.rank())) shape.push_back(length);
  if (in_order && std::ssize(picks) == size) return planner.reshaped_for_batch(x, [&] { return shape; });
  Planner::axis(x, given);
  if (in_order && !picks.empty())
    return planner.reshaped(part_of(planner, x, axis, picks[0], picks[0] + std::ssize(picks)), shape);
  return taken(planner, x, axis, planner.input(1));
}

Value triangle(Planner& planner) {
  const Value x = planner.plain(planner.input(0));
  require(x.shape.rank() >= 2, "its input", "it must be a matrix.");
  planner.spend(x.shape[-2] * x.shape[-1]);
  const Tensor above = arange(x.shape[-1]) - arange(x.shape[-2]).reshape({x.shape[-2], 1});
  const int64_t first = planner.has(1) ? planner.numbers(planner.input(1)).item<int64_t>() : 0;
  const Value kept = Planner::constant(planner.node().integer("upper", 1) == 1 ? above >= first : above <= first);
  return planner.compute({kept, x}, x.order, [](const Variables& in) { return where(in[0], in[1], 0); });
}

}  // namespace

Operators shape_operators() {
  return {
      {"Concat", {join, "axis"}},
      {"Constant", {constant, "value value_float value_floats value_int value_ints"}},
      {"ConstantOfShape", {constant_of_shape, "value"}},
      {"Expand", {expand}},
      {"Flatten", {flatten_at, "axis"}},
      {"Gather", {gathered, "axis"}},
      {"Identity", {identity}},
      {"Range", {range, "stash_type"}},
      {"Reshape", {reshape_to, "allowzero"}},
      {"SequenceAt", {item_of}},
      {"Shape", {shape_of, "start end"}},
      {"Size", {[](Planner& planner) {
         return Planner::constant(Tensor::from<int64_t>({}, {planner.input(0).shape.elements()}));
       }}},
      {"Slice", {sliced}},
      {"Split", {split_outputs, "axis num_outputs"}},
      {"SplitToSequence", {split_sequence, "axis keepdims=1"}},
      {"Squeeze", {squeeze}},
      {"Transpose", {transposed, "perm"}},
      {"Trilu", {triangle, "upper"}},
      {"Unsqueeze", {unsqueeze}},
  };
}

}  // namespace spool::onnx

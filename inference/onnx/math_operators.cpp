// The operators that compute without weights: for each element, or along axes.
#include <cmath>
#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/normalization_ops.hpp>
#include <spool/autograd/pooling_ops.hpp>
#include <spool/autograd/selection_ops.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

using detail::require;
using Unary = Variable (*)(const Variable&);
using Binary = Variable (*)(const Variable&, const Variable&);

Value apply(Planner& planner, const std::function<Variable(const Variable&)>& function) {
  const Value x = planner.as_weight(planner.input(0), 0);
  return planner.compute({x}, x.order, [=](const Variables& in) { return function(in[0]); });
}

Value combine(Planner& planner, size_t count, const Function& function) {
  std::vector<Value> values;
  for (size_t i = 0; i < count; ++i) values.push_back(planner.input(i));
  const Order order = align(planner, values);
  return planner.compute(values, order, function);
}

Operator unary(Unary function, const char* attributes = "") {
  return {[=](Planner& planner) { return apply(planner, function); }, attributes};
}

/// Of the first two inputs, then of that and the third, and so on.
Operator binary(Binary function, const char* attributes = "") {
  const auto all = [=](const Variables& in) {
    Variable result = in[0];
    for (size_t i = 1; i < in.size(); ++i) result = function(result, in[i]);
    return result;
  };
  return {[=](Planner& planner) { return combine(planner, std::max<size_t>(planner.node().inputs.size(), 1), all); },
          attributes};
}

/// Integers are rounded towards 0.
Variable divide(const Variable& a, const Variable& b) {
  const Tensor x = a.value(), y = b.value();
  if (!is_integer(x.dtype()) || !is_integer(y.dtype())) return a / b;
  return floor_divide(abs(x), abs(y)) * where(equal(x < 0, y < 0), 1, -1);
}

Variable power(const Variable& a, const Variable& b) {
  const DType dtype = a.value().dtype();
  return is_integer(dtype) ? Variable((pow(a, b).value() + 0.5F).to(dtype)) : pow(a, b);
}

Value raise(Planner& planner) {
  const Value exponent = planner.input(1);
  const bool squares = exponent.is_constant() && exponent.shape.rank() == 0 && planner.numbers(exponent).item() == 2;
  return squares ? apply(planner, static_cast<Unary>(square)) : binary(power).translate(planner);
}

Value clip(Planner& planner) {
  const auto limit = [&](size_t i, float otherwise) {
    return planner.has(i) ? planner.numbers(planner.input(i)).item() : otherwise;
  };
  const float low = limit(1, -INFINITY), high = limit(2, INFINITY);
  return apply(planner, [=](const Variable& x) {
    if (is_integer(x.value().dtype())) return Variable(clamp(x.value(), low, high).to(DType::int64));
    return low == 0 && high == 6 ? relu6(x) : clamp(x, low, high);
  });
}

Value ramp(Planner& planner) {
  const float alpha = planner.node().real("alpha", 0.2F), beta = planner.node().real("beta", 0.5F);
  return apply(planner, [=](const Variable& x) {
    return std::abs(6 * alpha - 1) < 1e-6F && beta == 0.5F ? hard_sigmoid(x) : clamp(x * alpha + beta, 0, 1);
  });
}

/// The plan's values are all floats, and those of comparisons 1 and 0.
Value cast(Planner& planner, int64_t type) {
  Value x = planner.input(0);
  const bool fraction = type == float32 || type == float64;
  if (fraction && (!x.is_constant() || x.constant.numbers.dtype() == DType::float32)) return x;
  if (type == boolean) return apply(planner, [](const Variable& value) { return not_equal(value, 0); });
  return Planner::constant(planner.numbers(x).to(fraction ? DType::float32 : DType::int64));
}

Value cast_like(Planner& planner) {
  const Tensor like = planner.input(1).constant.numbers;
  return cast(planner, like.defined() && is_integer(like.dtype()) ? int64 : float32);
}

using Reduce = Variable (*)(const Variable&, const std::vector<int>&, ReduceOptions);

Value reduce(Planner& planner, Reduce function, const Integers& axes, bool keep) {
  const Value x = planner.as_weight(planner.input(0), 0);
  std::vector<int> positions;
  for (const int64_t axis : axes) positions.push_back(x.position(Planner::axis(x, axis)));
  if (axes.empty()) positions = plain_order(x.shape.rank());
  std::sort(positions.rbegin(), positions.rend());
  require(std::adjacent_find(positions.begin(), positions.end()) == positions.end(), "its axes", "one is named twice.");
  Order order = x.order;
  for (const int position : keep ? std::vector<int>() : positions) order = without(order, position);
  const bool over_pixels =
      function == static_cast<Reduce>(mean) && x.shape.rank() == 4 && positions == std::vector{2, 1};
  return planner.compute({x}, order, [=](const Variables& in) {
    if (over_pixels) return keep ? adaptive_average_pool(in[0], 1) : global_average_pool(in[0]);
    const Variable result = function(in[0], positions, {keep});
    return is_integer(in[0].value().dtype()) ? Variable(result.value().to(DType::int64)) : result;
  });
}

Operator reduction(Reduce function) {
  return {[=](Planner& planner) {
            const Integers axes = planner.integers("axes", 1);
            if (axes.empty() && planner.node().integer("noop_with_empty_axes", 0) == 1) return planner.input(0);
            return reduce(planner, function, axes, planner.node().integer("keepdims", 1) == 1);
          },
          "axes keepdims noop_with_empty_axes"};
}

Operator global_pool(Reduce function) {
  return {[=](Planner& planner) {
    Integers axes;
    for (int axis = 2; axis < planner.input(0).shape.rank(); ++axis) axes.push_back(axis);
    require(!axes.empty(), "its input", "it must be (N, C, ...).");
    return reduce(planner, function, axes, true);
  }};
}

/// Its gradient at zero is zero, as PyTorch's is.
Variable euclidean_norm(const Variable& x, const std::vector<int>& axes, ReduceOptions options) {
  const Variable squares = sum(square(x), axes, options);
  return sqrt(maximum(squares, std::numeric_limits<float>::min()));
}

/// Before opset 21, GroupNorm is exported as this, between two reshapes.
Value instance_normalization(Planner& planner) {
  const Value x = planner.input(0);
  require(x.shape.rank() > 2, "its input", "it must be (N, C, ...).");
  Shape channels{planner.input(1).shape.elements()};
  std::vector<int> positions;
  for (int axis = 2; axis < x.shape.rank(); ++axis) {
    channels.push_back(1);
    positions.push_back(x.position(Planner::axis(x, axis)));
  }
  std::vector<Value> values{x};
  for (const size_t i : {1, 2}) values.push_back(planner.reshaped(planner.as_weight(planner.input(i), i), channels));
  require(!x.is_constant() && align(planner, values) == x.order, "its input",
          "it must be computed, and have a number of each weight for each channel.");
  return planner.compute(values, x.order, [=, epsilon = planner.node().real("epsilon", 1e-5F)](const Variables& in) {
    const Variable centred = in[0] - mean(in[0], positions, {true});
    return centred * (in[1] / sqrt(mean(square(centred), positions, {true}) + epsilon)) + in[2];
  });
}

Value group_normalization(Planner& planner) {
  const Value x = planner.input(0);
  require(x.shape.rank() > 1 && !x.is_constant(), "its input", "it must be computed, and be (N, C, ...).");
  Order channels_last{0};
  for (int axis = 2; axis < x.shape.rank(); ++axis) channels_last.push_back(Planner::axis(x, axis));
  channels_last.push_back(Planner::axis(x, 1));
  const int64_t groups = planner.node().integer("num_groups", 0);
  const LayerNormOptions options{planner.node().real("epsilon", 1e-5F)};
  std::vector<Value> values{planner.arranged(x, channels_last)};
  for (const size_t i : {1, 2}) values.push_back(planner.as_weight(planner.input(i), i));
  return planner.compute(values, channels_last,
                         [=](const Variables& in) { return group_norm(in[0], groups, in[1], in[2], options); });
}

Operator normalizer(Variable (*function)(const Variable&, int)) {
  return {[=](Planner& planner) {
            const Value x = planner.as_weight(planner.input(0), 0);
            const int position = x.position(Planner::axis(x, planner.node().integer("axis", -1)));
            return planner.compute({x}, x.order, [=](const Variables& in) { return function(in[0], position); });
          },
          "axis"};
}

}  // namespace

Operators math_operators() {
  using In = const Variable&;
  return {
      {"Abs", unary(abs)},
      {"Cos", unary(cos)},
      {"Erf", unary(erf)},
      {"Exp", unary(exp)},
      {"HardSwish", unary(hard_swish)},
      {"Log", unary(log)},
      {"Neg", unary(negate)},
      {"Relu", unary(relu)},
      {"Sigmoid", unary(sigmoid)},
      {"Sin", unary(sin)},
      {"Softplus", unary(softplus)},
      {"Sqrt", unary(sqrt)},
      {"Swish", unary(silu)},
      {"Tanh", unary(tanh)},
      {"Mish", unary([](In x) { return x * tanh(softplus(x)); })},
      {"Reciprocal", unary([](In x) { return 1 / x; })},
      {"Not", unary([](In x) -> Variable { return equal(x, 0); })},
      {"Floor", unary([](In x) -> Variable { return floor_divide(x.value(), 1); })},
      {"Ceil", unary([](In x) -> Variable { return -floor_divide(-x.value(), 1); })},
      {"Gelu",
       {[](Planner& planner) {
          return apply(planner, planner.node().word("approximate", "none") == "tanh" ? static_cast<Unary>(gelu_tanh)
                                                                                     : static_cast<Unary>(gelu));
        },
        "approximate=none|tanh"}},
      {"LeakyRelu",
       {[](Planner& planner) {
          return apply(planner, [slope = planner.node().real("alpha", 0.01F)](In x) { return leaky_relu(x, slope); });
        },
        "alpha"}},
      {"HardSigmoid", {ramp, "alpha beta"}},
      {"Clip", {clip}},
      {"Cast",
       {[](Planner& planner) { return cast(planner, planner.node().integer("to", 0)); }, "to=1|6|7|9|11 saturate"}},
      {"CastLike", {cast_like, "saturate"}},
      {"Add", binary([](In a, In b) { return a + b; })},
      {"Sum", binary([](In a, In b) { return a + b; })},
      {"Sub", binary([](In a, In b) { return a - b; })},
      {"Mul", binary([](In a, In b) { return a * b; })},
      {"And", binary([](In a, In b) { return a * b; })},
      {"Div", binary(divide)},
      {"Pow", {raise}},
      {"Mod", binary([](In a, In b) -> Variable { return a.value() % b.value(); }, "fmod=0")},
      {"Max", binary([](In a, In b) { return maximum(a, b); })},
      {"Min", binary([](In a, In b) { return minimum(a, b); })},
      {"Equal", binary([](In a, In b) -> Variable { return equal(a, b); })},
      {"Greater", binary([](In a, In b) -> Variable { return a > b; })},
      {"GreaterOrEqual", binary([](In a, In b) -> Variable { return a >= b; })},
      {"Less", binary([](In a, In b) -> Variable { return a < b; })},
      {"LessOrEqual", binary([](In a, In b) -> Variable { return a <= b; })},
      {"Where", {[](Planner& planner) {
         return combine(planner, 3, [](const Variables& in) { return where(in[0], in[1], in[2]); });
       }}},
      {"GroupNormalization", {group_normalization, "epsilon num_groups stash_type"}},
      {"InstanceNormalization", {instance_normalization, "epsilon"}},
      {"ReduceL2", reduction(euclidean_norm)},
      {"ReduceMax", reduction(max)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(min)},
      {"ReduceSum", reduction(sum)},
      {"GlobalAveragePool", global_pool(mean)},
      {"GlobalMaxPool", global_pool(max)},
      {"Softmax", normalizer(softmax)},
      {"LogSoftmax", normalizer(log_softmax)},
  };
}

}  // namespace spool::onnx

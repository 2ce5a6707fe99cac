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

/// A formula that reads the node's attributes.
Operator formula(Variable (*function)(const Variable&, const Node&), const char* attributes) {
  return {[=](Planner& planner) {
            return apply(planner, [=, &node = planner.node()](const Variable& x) { return function(x, node); });
          },
          attributes};
}

Variable exponential_unit(const Variable& x, float alpha) { return relu(x) + (exp(-relu(-x)) - 1) * alpha; }

Value raise(Planner& planner) {
  const Value exponent = planner.input(1);
  const float times = exponent.is_constant() && exponent.shape.rank() == 0 ? planner.numbers(exponent).item() : NAN;
  if (times == 2 || times == 3)
    return apply(planner, [=](const Variable& x) { return times == 2 ? x * x : x * x * x; });
  require(!planner.input(0).is_integer(), "its inputs", "spool only squares and cubes integers.");
  return binary([](const Variable& a, const Variable& b) { return pow(a, b); }).translate(planner);
}

Value remainder(Planner& planner) {
  const Value divisor = planner.input(1);
  require(divisor.is_integer() || !find_non_finite({{"", planner.numbers(divisor)}}), "its divisor",
          "it must be finite.");
  return binary([](const Variable& a, const Variable& b) -> Variable { return a.value() % b.value(); })
      .translate(planner);
}

Value clip(Planner& planner) {
  const float low = planner.scalar(1, -INFINITY), high = planner.scalar(2, INFINITY);
  const Integers least = planner.input(0).is_integer() ? planner.integers(1) : Integers(),
                 most = planner.input(0).is_integer() ? planner.integers(2) : Integers();
  return apply(planner, [=](const Variable& x) -> Variable {
    if (!is_integer(x.value().dtype())) return low == 0 && high == 6 ? relu6(x) : clamp(x, std::min(low, high), high);
    const auto limit = [&](const Integers& given) {
      return given.empty() ? x.value() : Tensor::from({}, given).to(x.value().device());
    };
    const Tensor raised = maximum(x.value(), limit(least));
    return most.empty() ? raised : minimum(raised, limit(most));
  });
}

Value ramp(Planner& planner) {
  const float alpha = planner.node().real("alpha", 0.2F), beta = planner.node().real("beta", 0.5F);
  return apply(planner, [=](const Variable& x) {
    return std::abs(6 * alpha - 1) < 1e-6F && beta == 0.5F ? hard_sigmoid(x) : clamp(x * alpha + beta, 0, 1);
  });
}

/// All floats are computed in float32, and all integers in int64.
Value cast(Planner& planner, int64_t type) {
  Value x = planner.input(0);
  if (type == boolean) return apply(planner, [](const Variable& value) { return not_equal(value, 0); });
  const bool whole = type == int32 || type == int64;
  if (whole == x.is_integer()) return x;
  return planner.compute({x}, x.order, [=](const Variables& in) {
    return whole ? in[0].value().to(DType::int64) : convert(in[0], DType::float32);
  });
}

/// Joins the two halves of each axis until one position is left. Integers stay exact.
template <Binary join>
Variable fold(const Variable& given, const std::vector<int>& axes, ReduceOptions options) {
  Variable x = given;
  for (const int axis : axes) {  // the last first
    require(x.shape()[axis] > 0, "its input", "it is empty.");
    for (int64_t size = x.shape()[axis]; size > 1; size = x.shape()[axis])
      x = concatenate({join(slice(x, axis, 0, size / 2), slice(x, axis, size - size / 2, size)),
                       slice(x, axis, size / 2, size - size / 2)},
                      axis);
    Shape shape = x.shape().part(0, axis);
    for (const int64_t size : x.shape().part(axis + 1, x.shape().rank())) shape.push_back(size);
    if (!options.keep_axis) x = reshape(x, shape);
  }
  return x;
}

Variable plus(const Variable& a, const Variable& b) { return a + b; }
Variable times(const Variable& a, const Variable& b) { return a * b; }
Variable larger(const Variable& a, const Variable& b) { return maximum(a, b); }
Variable smaller(const Variable& a, const Variable& b) { return minimum(a, b); }

using Reduce = Variable (*)(const Variable&, const std::vector<int>&, ReduceOptions);

Value reduce(Planner& planner, Reduce function, const Integers& axes, bool keep) {
  const Value x = planner.as_weight(planner.input(0), 0);
  std::vector<int> positions;
  for (const int64_t axis : axes) positions.push_back(x.position(Planner::axis(x, axis)));
  if (axes.empty() && planner.node().integer("noop_with_empty_axes", 0) == 0) positions = plain_order(x.shape.rank());
  std::sort(positions.rbegin(), positions.rend());
  require(std::adjacent_find(positions.begin(), positions.end()) == positions.end(), "its axes", "one is named twice.");
  Order order = x.order;
  for (const int position : keep ? std::vector<int>() : positions) order = without(order, position);
  const bool over_pixels =
      function == static_cast<Reduce>(mean) && x.shape.rank() == 4 && positions == std::vector{2, 1};
  return planner.compute({x}, order, [=](const Variables& in) {
    if (over_pixels) return keep ? adaptive_average_pool(in[0], 1) : global_average_pool(in[0]);
    return function(in[0], positions, {keep});
  });
}

Operator reduction(Reduce function, Reduce for_integers = nullptr) {
  return {[=](Planner& planner) {
            const Reduce own = planner.input(0).is_integer() ? for_integers : function;
            require(own != nullptr, "its input", "it must hold floats.");
            return reduce(planner, own, planner.integers(1), planner.node().integer("keepdims", 1) == 1);
          },
          "keepdims noop_with_empty_axes"};
}

Value position_of_largest(Planner& planner) {
  const Value x = planner.input(0);
  const int position = x.position(Planner::axis(x, planner.node().integer("axis", 0)));
  const bool keep = planner.node().integer("keepdims", 1) == 1;
  return planner.compute({x}, keep ? x.order : without(x.order, position), [=](const Variables& in) {
    const Tensor values = in[0].value();
    return argmax(is_integer(values.dtype())
                      ? equal(values, fold<larger>(values, {position}, {true}).value()).to(DType::float32)
                      : values,
                  position, {keep});
  });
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

Operator normalizer(Variable (*function)(const Variable&, int), const char* attributes = "axis flattens") {
  return {[=](Planner& planner) {
            const Value x = planner.as_weight(planner.input(0), 0);
            const int axis = Planner::axis(x, planner.node().integer("axis", -1));
            Shape rows = x.shape.part(0, axis);
            rows.push_back(x.shape.part(axis, x.shape.rank()).elements());
            const Value own =
                planner.node().integer("flattens", 0) == 1 && rows[-1] != x.shape[axis] ? planner.reshaped(x, rows) : x;
            const Value y = planner.compute({own}, own.order, [=, position = own.position(axis)](const Variables& in) {
              return function(in[0], position);
            });
            return y.shape == x.shape ? y : planner.reshaped(y, x.shape);
          },
          attributes};
}

Value rms_normalization(Planner& planner) {
  const Value x = as_rows(planner, planner.input(0));
  require(Planner::axis(x, planner.node().integer("axis", -1)) + 1 == x.shape.rank(), "its axis",
          "spool normalises the last one.");
  const LayerNormOptions options{planner.node().real("epsilon", 1e-5F)};
  return planner.compute({x, planner.as_weight(planner.input(1), 1)}, x.order,
                         [=](const Variables& in) { return rms_norm(in[0], in[1], options); });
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
      {"Swish", unary(silu, "alpha=1")},
      {"Tanh", unary(tanh)},
      {"Mish", unary([](In x) { return x * tanh(softplus(x)); })},
      {"Reciprocal", unary([](In x) { return 1 / x; })},
      {"Not", unary([](In x) -> Variable { return equal(x, 0); })},
      {"Floor", unary([](In x) -> Variable { return floor_divide(x.value(), 1); })},
      {"Ceil", unary([](In x) -> Variable { return -floor_divide(-x.value(), 1); })},
      {"Sign", unary([](In x) -> Variable { return (x > 0) - (x < 0); })},
      {"Softsign", unary([](In x) { return x / (abs(x) + 1); })},
      {"IsNaN", unary([](In x) -> Variable { return not_equal(x, x); })},
      {"IsInf", unary([](In x) -> Variable { return equal(abs(x), INFINITY); }, "detect_negative=1 detect_positive=1")},
      {"Gelu",
       formula([](In x, const Node& node) { return node.word("approximate", "") == "tanh" ? gelu_tanh(x) : gelu(x); },
               "approximate=none|tanh")},
      {"LeakyRelu", formula([](In x, const Node& node) { return leaky_relu(x, node.real("alpha", 0.01F)); }, "alpha")},
      {"Elu", formula([](In x, const Node& node) { return exponential_unit(x, node.real("alpha", 1)); }, "alpha")},
      {"Selu", formula(
                   [](In x, const Node& node) {
                     return exponential_unit(x, node.real("alpha", 1.6732632F)) * node.real("gamma", 1.050701F);
                   },
                   "alpha gamma")},
      {"PRelu", binary([](In x, In slope) { return relu(x) - relu(-x) * slope; })},
      {"HardSigmoid", {ramp, "alpha beta"}},
      {"Clip", {clip}},
      {"Cast",
       {[](Planner& planner) { return cast(planner, planner.node().integer("to", 0)); },
        "to=1|6|7|9|10|11 saturate round_mode"}},
      {"CastLike",
       {[](Planner& planner) { return cast(planner, planner.input(1).is_integer() ? int64 : float32); },
        "saturate round_mode"}},
      {"Add", binary(plus)},
      {"Sum", binary(plus)},
      {"Sub", binary([](In a, In b) { return a - b; })},
      {"Mul", binary(times)},
      {"And", binary(times)},
      {"Or", binary(larger)},
      {"Xor", binary([](In a, In b) -> Variable { return not_equal(a, b); })},
      {"Div", binary(divide)},
      {"Pow", {raise}},
      {"Mod", {remainder, "fmod=0"}},
      {"Max", binary(larger)},
      {"Min", binary(smaller)},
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
      {"RMSNormalization", {rms_normalization, "axis epsilon stash_type"}},
      {"LpNormalization", normalizer([](In x, int axis) { return x / euclidean_norm(x, {axis}, {true}); }, "axis p=2")},
      {"ArgMax", {position_of_largest, "axis keepdims select_last_index=0"}},
      {"ReduceL1",
       reduction([](In x, const std::vector<int>& axes, ReduceOptions options) { return sum(abs(x), axes, options); })},
      {"ReduceSumSquare", reduction([](In x, const std::vector<int>& axes, ReduceOptions options) {
         return sum(square(x), axes, options);
       })},
      {"ReduceL2", reduction(euclidean_norm)},
      {"ReduceMax", reduction(max, fold<larger>)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(min, fold<smaller>)},
      {"ReduceProd", reduction(fold<times>, fold<times>)},
      {"ReduceSum", reduction(sum, fold<plus>)},
      {"GlobalAveragePool", global_pool(mean)},
      {"GlobalMaxPool", global_pool(max)},
      {"Softmax", normalizer(softmax)},
      {"LogSoftmax", normalizer(log_softmax)},
  };
}

}  // namespace spool::onnx

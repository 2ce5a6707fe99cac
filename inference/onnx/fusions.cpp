// Attention, layer norm and GELU, where a graph spells them out with plainer operators.
#include <cmath>
#include <spool/autograd/attention.hpp>
#include <spool/autograd/normalization_ops.hpp>
#include <spool/autograd/selection_ops.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

using detail::require;

/// A value that an operator of this type has made from these inputs; any one of these, for the type "|"; or without a
/// type, any value. The same name stands for the same value, and one that begins with no letter for a single number.
struct Pattern {
  std::string type, name = {};
  std::vector<Pattern> inputs = {};
  float number = NAN;  // that it must be

  Pattern(const char* own) : name(own) {}
  Pattern(double own) : name("="), number(static_cast<float>(own)) {}
  Pattern(const char* maker, std::vector<Pattern> from, const char* own = "")
      : type(maker), name(own), inputs(std::move(from)) {}
};

using Bound = std::map<std::string, Value>;

bool matches(const Planner& planner, const Value& value, const Pattern& pattern, Bound& bound) {
  const auto attempt = [&](const auto& action) {
    Bound more = bound;
    return action(more) && (bound = std::move(more), true);
  };
  if (pattern.type == "|")
    return std::any_of(pattern.inputs.begin(), pattern.inputs.end(), [&](const Pattern& one) {
      return attempt([&](Bound& more) { return matches(planner, value, one, more); });
    });
  if (!pattern.name.empty() && std::isalpha(pattern.name[0]) == 0) {
    const Tensor& numbers = value.constant.numbers;
    if (!value.is_constant() || numbers.size() != 1 || numbers.device() != Device::cpu()) return false;
    return std::isnan(pattern.number) ? bound.emplace(pattern.name, value).second
                                      : std::abs(numbers.item() - pattern.number) < 1e-5F;
  }
  if (!pattern.type.empty() && (value.maker == nullptr || value.maker->type != pattern.type)) return false;
  if (value.number < 0 && !value.is_constant()) return false;
  const Value& known = pattern.name.empty() ? value : bound.emplace(pattern.name, value).first->second;
  if (known.number != value.number || known.order != value.order) return false;
  const auto with_inputs = [&](size_t swap) {
    return attempt([&](Bound& more) {
      for (size_t i = 0; i < pattern.inputs.size(); ++i) {
        if (!matches(planner, planner.operand(*value.maker, i ^ swap), pattern.inputs[i], more)) return false;
      }
      return true;
    });
  };
  return with_inputs(0) || ((pattern.type == "Add" || pattern.type == "Mul") && with_inputs(1));
}

Pattern op(const char* type, std::vector<Pattern> inputs, const char* name = "") {
  return {type, std::move(inputs), name};
}

Pattern gelu_pattern() {
  const Pattern gate = op("Add", {op("Erf", {op("|", {op("Div", {"x", M_SQRT2}), op("Mul", {"x", M_SQRT1_2})})}), 1.0});
  return op("|", {op("Mul", {op("Mul", {"x", gate}), 0.5}), op("Mul", {op("Mul", {"x", 0.5}), gate}),
                  op("Mul", {"x", op("Mul", {gate, 0.5})})});
}

Pattern norm_pattern() {
  const Pattern centred = op("Sub", {"x", op("ReduceMean", {"x"}, "mean")});
  const Pattern variance =
      op("ReduceMean", {op("|", {op("Pow", {centred, 2.0}), op("Mul", {centred, centred})})}, "variance");
  return op("Add",
            {op("Mul", {op("Div", {centred, op("Sqrt", {op("Add", {variance, "+epsilon"})})}), "weight"}), "bias"});
}

Pattern attention_pattern() {
  const auto scaled = [](const Pattern& x, const char* times, const char* over) {
    return op("|", {op("Mul", {x, times}), op("Div", {x, over}), x});
  };
  const Pattern scores =
      scaled(op("MatMul", {scaled("q", "*q", "/q"), scaled("k", "*k", "/k")}, "scores"), "*scores", "/scores");
  const Pattern biased = op("Add", {scores, "bias"});
  const Pattern weights =
      op("Softmax", {op("|", {scores, biased, op("Add", {biased, "more"}), op("Where", {"closed", "=fill", scores})})},
         "weights");
  return op("MatMul", {op("|", {weights, op("Where", {op("IsNaN", {weights}), 0.0, "weights"})}), "v"});
}

/// The first three are (N, heads, T, C), and a fourth is the bias. A dense layer leaves the heads side by side, and the
/// kernel reads them so.
Value attend(Planner& planner, std::vector<Value> inputs, const AttentionOptions& options) {
  const Order side_by_side{0, 2, 1, 3};
  const HeadOptions heads{inputs[0].shape[1], inputs[1].shape[1]};
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = i < 3 ? planner.arranged(inputs[i], side_by_side) : planner.plain(inputs[i]);
  return planner.compute(inputs, side_by_side, [=](const Variables& in) {
    const auto rows = [&](size_t i) { return reshape(in[i], {in[i].shape()[0], in[i].shape()[1], -1}); };
    AttentionOptions own = options;
    if (in.size() > 3) own.bias = in[3];
    return reshape(attention_by_heads(rows(0), rows(1), rows(2), heads, own),
                   {in[0].shape()[0], in[0].shape()[1], heads.heads, -1});
  });
}

std::optional<Value> fused_attention(Planner& planner, Bound& found) {
  Value q = found["q"], k = found["k"], v = found["v"];
  const int rank = q.shape.rank();
  const auto is_like_q = [&](const Value& x) {
    return x.shape.rank() == rank && x.shape.part(0, rank - 2) == q.shape.part(0, rank - 2);
  };
  if (rank < 2 || rank > 4 || !is_like_q(k) || !is_like_q(v) || found["weights"].shape != found["scores"].shape ||
      (found["weights"].maker->integer("axis", -1) + 1) % rank != 0 ||
      (found.contains("=fill") && found["=fill"].constant.numbers.item() > -1e30F))
    return std::nullopt;
  float scale = 1;
  for (const auto& [name, value] : found)
    scale *= name[0] == '*' ? value.constant.numbers.item() : name[0] == '/' ? 1 / value.constant.numbers.item() : 1;
  std::vector<int> axes = plain_order(rank);
  std::swap(axes[rank - 1], axes[rank - 2]);
  k.shape = stored_shape(k.shape, axes);
  k.order = after_permuting(k.order, axes);

  std::vector<Value> inputs{q, k, v};
  if (found.contains("bias")) inputs.push_back(planner.plain(found["bias"]));
  if (found.contains("more"))
    inputs[3] = planner.compute({inputs[3], planner.plain(found["more"])},
                                plain_order(std::max(inputs[3].shape.rank(), found["more"].shape.rank())),
                                [](const Variables& in) { return in[0] + in[1]; });
  if (found.contains("closed"))
    inputs.push_back(planner.compute({found["closed"], found["=fill"]}, found["closed"].order,
                                     [](const Variables& in) { return where(in[0], in[1], 0); }));
  if (rank == 4) return attend(planner, inputs, {.scale = scale});
  for (Value& input : inputs) input = planner.plain(input);
  return planner.compute(inputs, plain_order(rank), [=](const Variables& in) {
    return attention(in[0], in[1], in[2], {.scale = scale, .bias = in.size() > 3 ? in[3] : Variable()});
  });
}

std::optional<Value> fused_norm(Planner& planner, Bound& found) {
  Shape rows = found["x"].shape;
  if (rows.rank() == 0 || found["x"].is_integer()) return std::nullopt;
  const Shape channels{std::exchange(rows[-1], 1)};
  if (found["mean"].shape != rows || found["variance"].shape != rows || found["weight"].shape != channels ||
      found["bias"].shape != channels)
    return std::nullopt;
  const Value x = as_rows(planner, found["x"]);
  const LayerNormOptions options{found["+epsilon"].constant.numbers.item()};
  return planner.compute({x, found["weight"], found["bias"]}, x.order,
                         [=](const Variables& in) { return layer_norm(in[0], in[1], in[2], options); });
}

std::optional<Value> fused_gelu(Planner& planner, Bound& found) {
  return planner.compute({found["x"]}, found["x"].order, [](const Variables& in) { return gelu(in[0]); });
}

}  // namespace

Value fused(Planner& planner, const Value& result) {
  static const std::array fusions{std::pair(attention_pattern(), &fused_attention),
                                  std::pair(norm_pattern(), &fused_norm), std::pair(gelu_pattern(), &fused_gelu)};
  for (const auto& [pattern, fuse] : fusions) {
    Bound found;
    if (!matches(planner, result, pattern, found)) continue;
    if (const std::optional<Value> shorter = fuse(planner, found); shorter && shorter->shape == result.shape)
      return *shorter;
  }
  return result;
}

Value attention_node(Planner& planner) {
  const Node& node = planner.node();
  std::vector<Value> inputs{planner.input(0), planner.input(1), planner.input(2)};
  const auto has_heads = [](const Value& x) { return x.shape.rank() == 4; };
  const bool causal = node.integer("is_causal", 0) == 1;
  require(std::all_of(inputs.begin(), inputs.end(), has_heads) && !planner.has(4) && !planner.has(5) &&
              !planner.has(6) && (!causal || inputs[0].shape[2] == inputs[1].shape[2]),
          "its inputs", "spool takes them as (N, heads, T, C), with no cache.");
  if (planner.has(3)) inputs.push_back(planner.input(3));
  require(!planner.has(3) || (inputs[3].shape.rank() > 0 && inputs[3].shape[-1] == inputs[1].shape[2]), "its mask",
          "it needs a column for each key.");
  if (node.integer("boolean_mask", 0) == 1 && planner.has(3))
    inputs[3] = planner.compute({inputs[3]}, inputs[3].order,
                                [](const Variables& in) { return log(convert(in[0], DType::float32)); });
  return attend(planner, inputs,
                {.scale = node.attributes.contains("scale") ? std::optional(node.real("scale", 1)) : std::nullopt,
                 .causal = causal});
}

}  // namespace spool::onnx

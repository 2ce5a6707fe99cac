// Private: the table of the operators that can be imported. docs/onnx.md lists them.
#pragma once

#include <spool/inference/onnx/planner.hpp>

namespace spool::onnx {

using Translation = std::function<Value(Planner&)>;

struct Operator {
  Translation translate;
  /// Those that it obeys, between spaces. "mode=a|b" takes only these values.
  std::string attributes = {};
};
using Operators = std::map<std::string, Operator>;

Operators layer_operators();
Operators math_operators();
Operators shape_operators();
Operators sampling_operators();

const Translation& translation_of(const std::string& type);
/// Throws an Error that lists every operator and attribute that is not in the table, with its nodes.
void require_supported(const Graph& graph);

/// With that axis last in memory, and the others as they lie.
Value as_rows(Planner& planner, const Value& x, int axis = -1);
/// ONNX's Gather, for indices of any kind.
Value taken(Planner& planner, const Value& x, int axis, const Value& indices);
Variable padded_with(const Variable& x, int axis, int64_t before, int64_t after, float fill);

/// If the nodes that end in this value spell out attention, a layer norm or GELU, the same from that one op. The steps
/// so far stay in the plan only if something else needs them.
Value fused(Planner& planner, const Value& result);
Value attention_node(Planner& planner);

/// Gives the values one rank and one order, for an op that broadcasts them or joins them. Weights become parameters.
Order align(Planner& planner, std::vector<Value>& values);

}  // namespace spool::onnx

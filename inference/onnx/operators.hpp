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

const Translation& translation_of(const std::string& type);
/// Throws an Error that lists every operator and attribute that is not in the table, with its nodes.
void require_supported(const Graph& graph);

/// Gives the values one rank and one order, for an op that broadcasts them or joins them. Weights become parameters.
Order align(Planner& planner, std::vector<Value>& values);

}  // namespace spool::onnx

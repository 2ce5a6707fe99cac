#include <spool/core/wording.hpp>
#include <spool/inference/onnx/operators.hpp>

namespace spool::onnx {
namespace {

const Operators& table() {
  static const Operators all = [] {
    Operators joined = layer_operators();
    joined.merge(math_operators());
    joined.merge(shape_operators());
    joined.merge(sampling_operators());
    return joined;
  }();
  return all;
}

/// "" if the attribute is obeyed; else how to name it.
std::string fault_of(const std::string& name, const Attribute& attribute, const std::string& obeyed) {
  const std::string list = " " + obeyed + " ";
  if (name.empty() || name.find_first_of(" =") != std::string::npos) return "the attribute '" + name + "'";
  if (list.find(" " + name + " ") != std::string::npos) return "";
  const size_t at = list.find(" " + name + "=");
  if (at == std::string::npos) return "the attribute '" + name + "'";
  const size_t start = at + name.size() + 2;
  const std::string choices = "|" + list.substr(start, list.find(' ', start) - start) + "|";
  Names values;
  for (const int64_t number : attribute.whole) values.push_back(std::to_string(number));
  for (const float number : attribute.fractions) values.push_back(detail::text(number));
  if (values.empty()) values.push_back(attribute.word);
  for (const std::string& value : values) {
    if (value.find('|') != std::string::npos || choices.find("|" + value + "|") == std::string::npos)
      return detail::text(name, " = ", value);
  }
  return "";
}

}  // namespace

const Translation& translation_of(const std::string& type) { return table().at(type).translate; }

void require_supported(const Graph& graph) {
  for (const Port& port : graph.inputs) {
    detail::require(holds_floats(port) || port.type == int32 || port.type == int64 || port.type == boolean, graph.path,
                    "its input '", printable(port.name),
                    "' must be a tensor of floats, int64, int32 or bool. Export it without its preprocessing (",
                    wording::option("with_preprocessing"), ").");
  }
  std::map<std::string, Names> faults;
  for (const Node& node : graph.nodes) {
    const auto found = table().find(node.type);
    if (found == table().end()) {
      faults[node.type].push_back(node.title());
      continue;
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const std::string fault = fault_of(name, attribute, found->second.attributes); !fault.empty())
        faults[node.type + " with " + fault].push_back(node.title());
    }
    if (const size_t axes = node.integers("kernel_shape", {1, 1}).size(); axes != 2)
      faults[detail::text(node.type, " over ", axes, " axes")].push_back(node.title());
  }
  constexpr size_t most_nodes = 10;
  std::string report;
  for (const auto& [fault, nodes] : faults) {
    report += "\n  " + printable(fault.substr(0, 200)) + ": ";
    for (size_t i = 0; i < std::min(nodes.size(), most_nodes); ++i) report += (i > 0 ? ", " : "") + nodes[i];
    if (nodes.size() > most_nodes) report += detail::text(" and ", nodes.size() - most_nodes, " more");
  }
  detail::require(faults.empty(), graph.path, "spool does not have what these nodes need:", report,
                  "\ndocs/onnx.md lists what it has. Export the model in evaluation mode, and without quantisation.");
}

Value as_rows(Planner& planner, const Value& x, int axis) {
  const int last = Planner::axis(x, axis);
  Order order = x.order;
  std::erase(order, last);
  order.push_back(last);
  return planner.arranged(x, order);
}

Order align(Planner& planner, std::vector<Value>& values) {
  const auto weight = [](const Value& value) { return std::tuple(!value.is_constant(), value.shape.elements()); };
  const Value lead = *std::max_element(values.begin(), values.end(),
                                       [&](const Value& a, const Value& b) { return weight(a) < weight(b); });
  // Constants that prepare the input, before any layer, are not trained.
  const bool trained = std::any_of(values.begin(), values.end(), [](const Value& value) { return value.learnt; });
  int rank = 0;
  for (const Value& value : values) rank = std::max(rank, value.shape.rank());
  Order order = with_leading(lead.order, rank - lead.shape.rank());
  for (size_t i = 0; i < values.size(); ++i) {
    Value& value = values[i];
    if (trained || lead.is_constant()) value = planner.as_weight(value, i);
    const int missing = rank - value.shape.rank();
    // In memory too, broadcasting adds axes in front.
    if (value.shape.rank() == 0 || with_leading(value.order, missing) == order) continue;
    Shape longer;
    for (int axis = -rank; axis < 0; ++axis) longer.push_back(-axis > value.shape.rank() ? 1 : value.shape[axis]);
    value = planner.arranged(missing > 0 ? planner.reshaped(value, longer) : value, order);
  }
  return order;
}

}  // namespace spool::onnx

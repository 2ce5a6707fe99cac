// Older forms of operators, rewritten to today's. ONNX's Changelog.md has each version's meaning.
#include <spool/data/text/characters.hpp>
#include <spool/inference/onnx/graph.hpp>

namespace spool::onnx {
namespace {

/// An attribute that has become an input.
struct Moved {
  const char *types, *attribute;
  size_t input;
};

constexpr Moved moved_attributes[] = {
    {" Clip ", "min", 1},
    {" Clip ", "max", 2},
    {" Pad ", "pads", 1},
    {" Pad ", "value", 2},
    {" Slice ", "starts", 1},
    {" Slice ", "ends", 2},
    {" Slice ", "axes", 3},
    {" Split ", "split", 1},
    {" Upsample ", "scales", 1},
    {" Squeeze Unsqueeze ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare ",
     "axes", 1}};

void upgrade_node(Graph& graph, Node& node) {
  for (const auto& [types, attribute, input] : moved_attributes) {
    const auto entry =
        data::is_among(node.type, types) ? node.attributes.extract(attribute) : decltype(node.attributes)::node_type();
    if (entry.empty()) continue;
    const Attribute& given = entry.mapped();
    const Tensor list = given.fractions.empty() ? Tensor::from({std::ssize(given.whole)}, given.whole)
                                                : Tensor::from({std::ssize(given.fractions)}, given.fractions);
    node.inputs.resize(std::max(node.inputs.size(), input + 1));
    node.inputs[input] = detail::text("spool::", attribute, "_", graph.initializers.size());
    graph.initializers[node.inputs[input]] = {given.type == Attribute::real ? list.reshape({}) : list};
  }
  if ((node.type == "Upsample" || (node.type == "Resize" && graph.opset < 11)) && node.inputs.size() == 2) {
    node.type = "Resize";
    node.inputs.insert(node.inputs.begin() + 1, "");
    node.attributes.insert(
        {{"coordinate_transformation_mode", Attribute::of("asymmetric")}, {"nearest_mode", Attribute::of("floor")}});
  }
  if (node.type.ends_with("Softmax") && graph.opset < 13)  // it works along its axis and all later ones together
    node.attributes.insert({{"axis", Attribute::of(1)}, {"flattens", Attribute::of(1)}});
  if (node.type == "Dropout") node.attributes.erase("ratio");  // such a one never drops anything
  if (node.type == "BatchNormalization" && node.integer("spatial", 1) == 1) node.attributes.erase("spatial");
}

}  // namespace

void upgrade(Graph& graph) {
  const DeviceScope here(Device::cpu());
  std::set<std::string> booleans;
  const auto take_boolean = [](Tensor& value) {
    return value.defined() && value.dtype() == DType::uint8 && (value = value.to(DType::int64)).defined();
  };
  for (auto& [name, initializer] : graph.initializers) {
    if (take_boolean(initializer.value)) booleans.insert(name);
  }
  for (const Port& port : graph.inputs) {
    if (port.type == boolean) booleans.insert(port.name);
  }
  for (Node& node : graph.nodes) {
    upgrade_node(graph, node);
    const auto is_boolean = [&](size_t input) {
      return input < node.inputs.size() && booleans.contains(node.inputs[input]);
    };
    if (node.type == "CastLike" && is_boolean(1))
      node = {"Cast", {node.inputs[0]}, node.outputs, {{"to", Attribute::of(int64_t{boolean})}}, node.name};
    if (node.type == "Attention" && is_boolean(3)) node.attributes["boolean_mask"] = Attribute::of(1);
    const bool keeps =
        only_moves(node) || data::is_among(node.type, " Concat GatherND GatherElements Trilu Pad Split ");
    if ((node.attributes.contains("value") && take_boolean(node.attributes["value"].value)) ||
        (node.type.starts_with("Cast") ? node.integer("to", 0) == boolean
                                       : is_boolean(node.type == "Where" ? 1 : 0) && (keeps || node.type == "Where")) ||
        data::is_among(node.type, " Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor Not IsNaN IsInf "))
      booleans.insert(node.outputs.begin(), node.outputs.end());
  }
  graph.opset = std::max<int64_t>(graph.opset, 18);
}

}  // namespace spool::onnx

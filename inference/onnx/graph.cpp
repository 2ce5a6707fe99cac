#include <spool/inference/onnx/graph.hpp>

#include <cmath>
#include <spool/data/text/characters.hpp>

namespace spool::onnx {
namespace {

const Attribute* find(const Node& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? &found->second : nullptr;
}

void prune(Graph& graph) {
  std::set<std::string> needed;
  for (const Port& port : graph.outputs) needed.insert(port.name);
  std::vector<Node> kept;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot compile libstdc++'s reverse view
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

/// The activation that multiplying by this gate makes, if it makes one.
const char* gated(const Node& gate) {
  if (gate.type == "Sigmoid" && gate.attributes.empty()) return "Swish";
  const bool usual = std::abs(6 * gate.real("alpha", 0.2F) - 1) < 1e-6F && gate.real("beta", 0.5F) == 0.5F;
  return gate.type == "HardSigmoid" && usual ? "HardSwish" : nullptr;
}

}  // namespace

int64_t Node::integer(const std::string& attribute, int64_t otherwise) const {
  const Attribute* found = find(*this, attribute);
  return found != nullptr && !found->whole.empty() ? found->whole[0] : otherwise;
}

float Node::real(const std::string& attribute, float otherwise) const {
  const Attribute* found = find(*this, attribute);
  return found != nullptr && !found->fractions.empty() ? found->fractions[0] : otherwise;
}

std::string Node::word(const std::string& attribute, const char* otherwise) const {
  const Attribute* found = find(*this, attribute);
  return found != nullptr ? found->word : otherwise;
}

Integers Node::integers(const std::string& attribute, Integers otherwise) const {
  const Attribute* found = find(*this, attribute);
  if (found != nullptr) return found->whole;
  return otherwise;
}

std::string Node::title() const {
  return printable((name.empty() && !outputs.empty() ? outputs[0] : name).substr(0, 200));
}

Shape checked_shape(const std::string& place, const Integers& sizes) {
  detail::require(sizes.size() <= Shape::max_rank, place, "a tensor may have up to 8 axes.");
  Shape shape;
  double elements = 1;
  for (const int64_t size : sizes) {
    shape.push_back(size);
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
    detail::require(size >= 0 && elements <= 0x1p36, place, "a tensor has the size ", size,
                    ", but sizes are from 0 up, with up to 2^36 elements in all.");
  }
  return shape;
}

bool only_moves(const Node& node) {
  return data::is_among(
      node.type,
      " Identity Cast CastLike Dropout Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Gather Tile ");
}

std::set<std::string> computed_tensors(const Graph& graph) {
  std::set<std::string> computed;
  for (const Port& port : graph.inputs) computed.insert(port.name);
  for (const Node& node : graph.nodes) {
    const auto end = node.inputs.end() - (node.type == "CastLike" && !node.inputs.empty() ? 1 : 0);
    if (node.type != "Shape" && node.type != "Size" &&
        std::any_of(node.inputs.begin(), end, [&](const std::string& name) { return computed.contains(name); }))
      computed.insert(node.outputs.begin(), node.outputs.end());
  }
  computed.erase("");
  return computed;
}

// A weight is added to an activation, multiplies it or joins it. What is subtracted, divided by, rooted or compared is
// a statistic or a threshold. A mask has only 0 and 1, or numbers that no softmax passes.
void mark_constants(Graph& graph) {
  const std::set<std::string> computed = computed_tensors(graph);
  std::set<std::string> fixed;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    const bool passes_on =
        !node.outputs.empty() && fixed.contains(node.outputs[0]) && (only_moves(node) || node.type == "Add");
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const bool own =
          data::is_among(node.type, " Sqrt Pow Log Reciprocal Equal Greater GreaterOrEqual Less LessOrEqual ") ||
          data::is_among(node.type, input == 0 ? " Where " : " Div Sub ");
      if ((own || passes_on) && !computed.contains(node.inputs[input])) fixed.insert(node.inputs[input]);
    }
  }
  for (auto& [name, initializer] : graph.initializers) {
    const Tensor& value = initializer.value;
    initializer.fixed =
        fixed.contains(name) || !value.defined() || value.dtype() != DType::float32 || value.size() <= 1;
    if (initializer.fixed || value.device() == Device::meta()) continue;
    const float *first = value.data(), *last = first + value.size();
    const auto is_closed = [](float number) { return !(number > -100 && number < INFINITY); };
    const auto all_of = [&](const auto& holds) {
      return std::all_of(first, last, [&](float number) { return number == 0 || holds(number); });
    };
    initializer.fixed =
        !std::all_of(first, last, [](float number) { return std::abs(number) < 1e30F; }) ||
        (!initializer.uniform && (all_of([](float number) { return number == 1; }) || all_of(is_closed)));
  }
}

void simplify(Graph& graph) {
  std::map<std::string, const Node*> gates;
  for (Node& node : graph.nodes) {
    if (gated(node) != nullptr && node.inputs.size() == 1 && node.outputs.size() == 1) gates[node.outputs[0]] = &node;
    for (size_t i = 0; i < 2 && node.type == "Mul" && node.inputs.size() == 2; ++i) {
      const auto gate = gates.find(node.inputs[i]);
      if (gate == gates.end() || gate->second->inputs[0] != node.inputs[1 - i]) continue;
      node.type = gated(*gate->second);
      node.inputs = gate->second->inputs;
    }
  }
  prune(graph);
}

}  // namespace spool::onnx

#include <spool/inference/onnx/graph.hpp>

#include <cmath>
#include <set>

namespace spool::onnx {
namespace {

const Attribute* find(const Node& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  return found != node.attributes.end() ? &found->second : nullptr;
}

void prune(Graph& graph) {
  std::set<std::string> needed{graph.outputs[0].name};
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

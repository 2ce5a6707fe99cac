#include <spool/autograd/inspect.hpp>

#include <cmath>
#include <spool/autograd/engine/node.hpp>

namespace spool {

using detail::Link;
using detail::text;

namespace {

thread_local int nan_checks = 0;

/// The largest magnitude, which is NaN if one is.
float magnitude(const Tensor& x) {
  const bool has_values = x.defined() && is_float(x.dtype()) && x.size() > 0 && x.device() != Device::meta();
  return has_values ? max(abs(x.to(Device::cpu()).to(DType::float32))).item() : 0;
}

std::string leaf_name(const detail::Slot& slot) {
  return !slot.name.empty() ? slot.name : slot.trainable ? "parameter" : "constant";
}

std::string list_links(const Tape& tape, const std::vector<Link>& links, bool inputs) {
  std::string list;
  for (const Link& link : links) {
    if (!link.slot) continue;
    const detail::Slot& slot = *link.slot;
    const std::string source = slot.tape == &tape ? text("#", node_of(slot).position) : leaf_name(slot);
    list += text(list.empty() ? "" : ", ", inputs ? source + " " : "", slot.shape, link.kept ? "*" : "");
  }
  return list;
}

/// Such as "max_pool kernel=3,3 stride=2,2". Attributes that are 0, other than an axis, are left out.
std::string with_attributes(const Op& op) {
  std::string all = op.name;
  for (const auto& [name, values] : op.attributes) {
    if (name != "axis" && std::count(values.begin(), values.end(), 0) == std::ssize(values)) continue;
    for (size_t i = 0; i < values.size(); ++i) all += text(i == 0 ? " " + name + "=" : ",", values[i]);
  }
  return all;
}

std::string graphviz_string(const std::string& label) {
  std::string quoted = "\"";
  for (char letter : label) {
    if (static_cast<unsigned char>(letter) < ' ' && letter != '\n') letter = ' ';  // SVG has no way to write these
    if (letter == '"' || letter == '\\' || letter == '\n') quoted += '\\';
    quoted += letter == '&' ? "&amp;" : std::string{letter == '\n' ? 'n' : letter};
  }
  return quoted + '"';
}

}  // namespace

std::string to_string(const Tape& tape) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows{{"#", "layer", "op", "inputs", "outputs"}};
  for (const auto& node : detail::nodes_of(tape)) {
    rows.push_back({text(node->position), node->layer, with_attributes(*node), list_links(tape, node->inputs, true),
                    list_links(tape, node->outputs, false)});
  }
  std::array<size_t, 4> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) table += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    table += row.back() + "\n";
  }
  return table;
}

std::string to_graphviz(const Tape& tape) {
  std::string graph = "digraph tape {\n  node [shape=box];\n";
  std::map<const detail::Slot*, std::string> leaves;
  for (const auto& node : detail::nodes_of(tape)) {
    graph +=
        text("  op", node->position,
             " [label=", graphviz_string(node->layer.empty() ? node->name : node->layer + "\n" + node->name), "];\n");
    for (const Link& link : node->inputs) {
      if (!link.slot) continue;
      const detail::Slot& slot = *link.slot;
      if (slot.tape != &tape && leaves.emplace(&slot, text("leaf", leaves.size())).second) {
        graph += text("  ", leaves[&slot], " [label=", graphviz_string(leaf_name(slot)),
                      slot.trainable ? ", shape=ellipse];\n" : ", shape=plain];\n");
      }
      const bool kept = link.kept || (slot.tape == &tape && node_of(slot).outputs[slot.output].kept);
      graph += text("  ", slot.tape == &tape ? text("op", node_of(slot).position) : leaves[&slot], " -> op",
                    node->position, " [label=\" ", slot.shape, kept ? "\", style=bold];\n" : "\"];\n");
    }
  }
  return graph + "}\n";
}

NanCheck::NanCheck() { ++nan_checks; }
NanCheck::~NanCheck() { --nan_checks; }

void detail::check_for_nan(std::string_view op, const Tensors& inputs, const Tensors& outputs) {
  const auto has_nan = [](const Tensor& x) { return std::isnan(magnitude(x)); };
  const auto found = nan_checks > 0 ? std::find_if(outputs.begin(), outputs.end(), has_nan) : outputs.end();
  if (found == outputs.end()) return;
  std::string facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !is_float(inputs[i].dtype())) continue;
    const float largest = magnitude(inputs[i]);
    facts += text(" Input ", i, " ", inputs[i].shape(),
                  std::isnan(largest) ? " came with a NaN." : text(" has magnitudes up to ", largest, "."));
  }
  fail(op, "its output ", found->shape(), " has a NaN.", facts);
}

void detail::check_for_nan(std::string_view op, const Tensor& gradient, size_t input) {
  if (nan_checks > 0 && std::isnan(magnitude(gradient)))
    fail(op, "its backward rule gave a NaN for input ", input, " ", gradient.shape(), ".");
}

}  // namespace spool

#include <spool/inference/onnx/habits.hpp>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <spool/core/math.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::onnx {
namespace {

using data::is_among;

/// The initializers, and the values of Constant nodes.
NamedTensors constants_of(const Graph& graph) {
  NamedTensors constants;
  for (const auto& [name, initializer] : graph.initializers) constants[name] = initializer.value;
  for (const Node& node : graph.nodes) {
    if (node.type == "Constant" && !node.outputs.empty() && node.attributes.contains("value"))
      constants[node.outputs[0]] = node.attributes.at("value").value;
  }
  return constants;
}

/// The strings in JSON's or Python's notation for a list, or for a dictionary by number; or the words between commas.
Names strings_in(const std::string& text) {
  Names strings;
  const nlohmann::json json = nlohmann::json::parse(
      text, [](int depth, auto, const auto&) { return depth < 2; }, false);
  for (size_t i = 0; json.is_structured() && i < json.size(); ++i) {
    const nlohmann::json value = json.is_array() ? json[i] : json.value(std::to_string(i), nlohmann::json());
    strings.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  }
  const bool quoted = text.starts_with('{') || text.starts_with('[');
  for (size_t at = 0; !json.is_structured() && at < text.size(); ++at) {
    if (quoted && text[at] != '\'' && text[at] != '"') continue;
    const size_t start = quoted ? at + 1 : at;
    at = std::min(quoted ? text.find(text[at], start) : text.find_first_of(",\n", start), text.size());
    strings.emplace_back(data::trimmed(text.substr(start, at - start)));
  }
  return strings;
}

}  // namespace

void choose_output(Graph& graph, const std::string& wanted) {
  Names names;
  std::vector<Port> chosen;
  for (const Port& port : graph.outputs) {
    names.push_back(port.name);
    const bool usual = graph.outputs.size() == 1 ||
                       is_among(wording::lowercase(port.name), " logits probabilities probs scores predictions ");
    if (wanted.empty() ? usual : port.name == wanted) chosen.push_back(port);
  }
  const Port& first = graph.outputs[0];
  const auto is_as_wide = [&](const Port& port) {
    return !port.sizes.empty() && port.sizes.back() == first.sizes.back();
  };
  if (wanted.empty() && chosen.empty() && first.sizes.size() == 3 &&
      std::all_of(graph.outputs.begin(), graph.outputs.end(), is_as_wide))
    chosen = {first};
  detail::require(chosen.size() == 1, graph.path, "its outputs are ", wording::first_few(names, 10),
                  ". Name the one with the classes' scores, as in ",
                  wording::option("model", graph.path + "#" + printable(names.back())), ".");
  graph.outputs = chosen;
}

std::string drop_last_activation(Graph& graph) {
  std::string name = graph.outputs[0].name;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    Node& node = graph.nodes[i];
    if (node.outputs.empty() || node.outputs[0] != name || node.inputs.empty()) continue;
    name = node.inputs[0];
    if (is_among(node.type, " Identity Reshape Flatten Cast Squeeze Unsqueeze Dropout ")) continue;
    const bool softmax = node.type.ends_with("Softmax") && node.integer("axis", 1) != 0;
    if (!softmax && node.type != "Sigmoid") break;
    node = {"Identity", {name}, node.outputs, {}, node.name};
    return softmax ? "Softmax" : "Sigmoid";
  }
  return "";
}

// Dense layers may be joined at the end, as two heads are. Convolutions that are joined make features.
std::optional<size_t> find_head(const Graph& graph) {
  const std::set<std::string> computed = computed_tensors(graph);
  std::set<std::string> tail{graph.outputs[0].name};
  std::optional<size_t> head;
  bool joined = false, normalized = false;
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    if (std::none_of(node.outputs.begin(), node.outputs.end(),
                     [&](const std::string& name) { return tail.contains(name); }))
      continue;
    Names from = node.inputs;
    std::erase_if(from, [&](const std::string& name) { return !computed.contains(name); });
    if (is_among(node.type, " Conv Gemm MatMul ") && from.size() == 1) {
      if (node.type == "Conv" && (joined || normalized)) return std::nullopt;
      head = head.value_or(i);
      continue;
    }
    if (is_among(node.type,
                 from.size() > 1 ? " Div Sub MatMul " : " LayerNormalization RMSNormalization LpNormalization "))
      return std::nullopt;
    joined = joined || from.size() > 1;
    normalized = normalized || node.type.ends_with("Normalization");
    tail.insert(from.begin(), from.end());
  }
  return head;
}

// Arithmetic with constants before the first layer is the graph's own normalisation. It takes levels up to 255 if it
// shrinks them much or subtracts much, and else levels up to 1.
bool follow_preprocessing(const Graph& graph, data::Preprocessing& preprocessing) {
  const auto set = [&](float mean, float deviation) {
    std::fill(preprocessing.mean.begin(), preprocessing.mean.end(), mean);
    std::fill(preprocessing.deviation.begin(), preprocessing.deviation.end(), deviation);
    return true;
  };
  std::string name = graph.inputs[0].name;
  NamedTensors constants = constants_of(graph);
  double scale = 1, shift = 0;
  for (const Node& node : graph.nodes) {
    const auto own = std::find(node.inputs.begin(), node.inputs.end(), name);
    if (own == node.inputs.end() || node.type == "Shape") continue;
    if (is_among(node.type, " Add Sub Mul Div ") && node.inputs.size() == 2) {
      const Tensor other = constants[node.inputs[own == node.inputs.begin() ? 1 : 0]];
      if (!other.defined() || other.size() == 0 || other.size() > 3) break;
      const double number = mean(abs(other.to(DType::float32))).item();
      if (node.type == "Add" || node.type == "Sub") shift += number / scale;
      scale *= node.type == "Mul" ? number : node.type == "Div" ? 1 / number : 1;
    } else if (!is_among(node.type, " Identity Cast Transpose Reshape Unsqueeze ")) {
      break;
    }
    name = node.outputs.at(0);
  }
  if (scale != 1 || shift != 0) return set(0, scale < 0.1 || shift > 10 ? 1 / 255.0F : 1);

  const auto said = [&](const char* key) { return graph.metadata.contains(key) ? graph.metadata.at(key) : ""; };
  if (said("author") == "Ultralytics") return preprocessing.crop_fraction = 1, set(0, 1);
  const Names means = strings_in(said("mean")), deviations = strings_in(said("std"));
  if (means.size() != preprocessing.mean.size() || deviations.size() != means.size()) return false;
  const float top = std::strtof(means[0].c_str(), nullptr) > 1 ? 255 : 1;
  for (size_t i = 0; i < means.size(); ++i) {
    preprocessing.mean[i] = std::strtof(means[i].c_str(), nullptr) / top;
    preprocessing.deviation[i] = std::strtof(deviations[i].c_str(), nullptr) / top;
  }
  return true;
}

Names class_names(const Graph& graph, size_t count) {
  for (const auto& [key, value] : graph.metadata) {
    if (!is_among(wording::lowercase(key), " names classes labels class_names label_names categories id2label "))
      continue;
    if (Names names = strings_in(value); names.size() == count && data::is_utf8(value)) return names;
  }
  return {};
}

// A fresh batch norm folds into a bias of zero. Plain stacks such as VGG start so too, but they can be trained.
bool is_folded_untrained(const Graph& graph) {
  NamedTensors constants = constants_of(graph);
  int64_t convolutions = 0;
  bool needs_norms = false;
  for (const Node& node : graph.nodes) {
    if (node.type.ends_with("Normalization")) return false;
    needs_norms = needs_norms || node.type == "Add" || node.integer("group", 1) > 1;
    if (node.type != "Conv") continue;
    ++convolutions;
    const Tensor bias = node.inputs.size() > 2 ? constants[node.inputs[2]] : Tensor();
    if (bias.defined() && bias.size() > 0 && max(abs(bias)).item() > 0) return false;
  }
  return needs_norms && convolutions >= 8;
}

}  // namespace spool::onnx

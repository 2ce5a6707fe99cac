#include <spool/inference/onnx/layers.hpp>

#include <spool/core/math.hpp>

namespace spool::onnx {

using detail::require;

namespace {

/// Exporters give these to what they have computed.
bool is_made_up(const std::string& name) {
  return name.empty() || name.starts_with("val_") || name.find_first_of(":/") != std::string::npos;
}

}  // namespace

bool Layers::looks_learnt(const Constant& constant, int version) {
  const std::string& name = constant.name;
  const Tensor& numbers = constant.numbers;
  // PyTorch's exporter calls its own results so.
  if (constant.source.empty() || name.starts_with("val_") || numbers.dtype() != DType::float32) return false;
  if (version > 1) return !constant.fixed;
  const std::string last = name.substr(name.rfind('.') + 1);
  for (const char* word : {"mean", "std", "running_var", "mask", "index", "eps"}) {
    if (last.find(word) != std::string::npos) return false;
  }
  return (numbers.size() > 1 || last != name) &&
         (numbers.device() == Device::meta() || !find_non_finite({{"", numbers}}));
}

// Exporters merge tensors that are equal, as a fresh network's ones and zeros are. So only a tensor with varied numbers
// counts as shared when two nodes use it.
Layers::Made& Layers::find_made(const Node& node, const std::string& kind, const Weights& weights,
                                const std::string& options) {
  std::string signature = kind + " " + options;
  for (const auto& [role, constant] : weights) signature += detail::text(" ", constant.name, constant.numbers.shape());
  std::shared_ptr<Made>& made = by_node_[{&node, kind}];
  if (made) {
    require(made->signature == signature, "its layer", "it was made for images of another size. Use the graph's own.");
    return *made;
  }
  made = std::make_shared<Made>(Made{signature});
  for (const auto& [role, constant] : weights) {
    learnt_.insert(constant.source);
    if (constant.uniform || constant.name.empty()) continue;
    made = by_weight_.emplace(constant.name, made).first->second;
    require(made->signature == signature, printable(constant.name),
            "layers that differ share this weight, which spool cannot train.");
  }
  return *made;
}

Names Layers::names_for(const Node& node, const Weights& weights) const {
  Names wishes;
  for (const auto& [role, constant] : weights) {
    const std::string& name = constant.name;
    if (!is_made_up(name) && !named_after_.contains(name) && name.size() > role.size() + 1 && name.ends_with(role))
      wishes.push_back(name.substr(0, name.size() - role.size() - 1));
  }
  wishes.push_back(node.scope);
  return wishes;
}

std::string Layers::free_path(const Names& wishes, const std::string& otherwise) {
  constexpr size_t longest = 200;
  const auto is_free = [&](const std::string& path) {
    if (path.empty() || path.size() > longest || ("." + path + ".").find("..") != std::string::npos ||
        printable(path) != path || modules_.contains(path))
      return false;
    for (size_t end = 0; end != std::string::npos;) {  // no parameter may stand where it needs a module
      end = path.find('.', end + 1);
      if (taken_.contains(path.substr(0, end))) return false;
    }
    return true;
  };
  const auto wish = std::find_if(wishes.begin(), wishes.end(), is_free);
  if (wish != wishes.end()) return *wish;
  for (size_t number = by_node_.size();; ++number) {  // in folders of 100, so that no module has many children
    if (std::string path = detail::text("unnamed", number / 100, ".", otherwise, "_", number); is_free(path))
      return path;
  }
}

nn::Module& Layers::parent_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  const std::string parent = dot == std::string::npos ? "" : path.substr(0, dot);
  if (!modules_.contains(parent)) {
    nn::Module& made = parent_of(parent).add<Part>(parent.substr(parent.rfind('.') + 1));
    modules_[parent] = &made;
  }
  return *modules_[parent];
}

void Layers::fill(const std::string& path, nn::Module& module, const Weights& weights) {
  modules_[path] = &module;
  NamedTensors state;
  for (const auto& [role, constant] : weights) {
    taken_.insert(detail::text(path, ".", role));
    named_after_.insert(constant.name);
    if (constant.numbers.device() != Device::meta())
      state[role] = constant.numbers.to(module.parameters().at(0).value().device());
  }
  module.load_state(state, {.partial = true});  // a new head, and a stored graph, get their numbers elsewhere
}

Parameter Layers::parameter(const Node& node, size_t input, const Constant& constant, Device device) {
  Made& made =
      find_made(node, detail::text("input ", constant.uniform ? input : 0, constant.name), {{"", constant}}, "");
  if (made.parameter.defined()) return made.parameter;
  const bool own_name = !is_made_up(constant.name) && named_after_.insert(constant.name).second;
  const std::string path = free_path({own_name ? constant.name : "", node.scope + ".parameter"}, "parameter");
  taken_.insert(path);
  const Tensor& numbers = constant.numbers;
  Tensor initial =
      numbers.device() == Device::meta() ? Tensor::zeros(numbers.shape(), DType::float32, device) : numbers.to(device);
  auto* part = dynamic_cast<Part*>(&parent_of(path));
  return made.parameter = part != nullptr ? part->parameter(path.substr(path.rfind('.') + 1), std::move(initial))
                                          : adopt_(path, std::move(initial));
}

}  // namespace spool::onnx

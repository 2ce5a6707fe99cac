// Private: the modules and parameters of an imported graph: which of its constants they are, and what they are called.
#pragma once

#include <set>
#include <spool/inference/onnx/graph.hpp>
#include <spool/nn/module.hpp>

namespace spool::onnx {

/// Numbers that are known before any input comes.
struct Constant {
  Tensor numbers = {};
  std::string source = {};              // the initializer that they are, if they were at most moved about
  std::string name = {};                // the same, or what an Identity calls it
  bool uniform = false, fixed = false;  // as the initializer is
};

/// A module that can be given parameters from outside.
class Part : public nn::Module {
 public:
  using Module::buffer;
  using Module::parameter;
};

class Layers {
 public:
  /// By their names in the module's `state`, and in its layouts. The weight comes first.
  using Weights = std::vector<std::pair<std::string, Constant>>;
  using Adopt = std::function<Parameter(const std::string& name, Tensor initial)>;

  /// `adopt` gives `root` a parameter of its own.
  Layers(nn::Module& root, Adopt adopt) : adopt_(std::move(adopt)), modules_{{"", &root}} {}

  /// Whether a constant that is added to an activation, multiplies it or joins it is trained, by the rules of a graph
  /// of this version. The file does not say.
  static bool looks_learnt(const Constant& constant, int version);
  /// Whether this weight has become a parameter outside any layer.
  bool is_loose(const std::string& name) const {
    return by_weight_.contains(name) && by_weight_.at(name)->parameter.defined();
  }
  nn::Module& parent_of(const std::string& path);

  /// The node's module. The first call makes it, on `device`. `options` must spell out all that `arguments` say.
  template <class M, class... Arguments>
  M& layer(const Node& node, const char* kind, const Weights& weights, const std::string& options, Device device,
           const Arguments&... arguments) {
    nn::Module*& module = find(node, kind, weights, options);
    if (module == nullptr) {
      const DeviceScope here(device);
      const std::string path = free_path(names_for(node, weights), kind);
      module = &parent_of(path).template add<M>(path.substr(path.rfind('.') + 1), arguments...);
      fill(path, *module, weights);
    }
    return static_cast<M&>(*module);
  }

  /// A weight outside any layer, which is the input of this number.
  Parameter parameter(const Node& node, size_t input, const Constant& constant, Device device);

  /// The initializers that have become parameters or statistics.
  const std::set<std::string>& learnt() const { return learnt_; }

 private:
  struct Made {
    std::string signature;
    nn::Module* module = nullptr;
    Parameter parameter = {};
  };

  Made& find_made(const Node& node, const std::string& kind, const Weights& weights, const std::string& options);
  nn::Module*& find(const Node& node, const char* kind, const Weights& weights, const std::string& options) {
    return find_made(node, kind, weights, options).module;
  }
  Names names_for(const Node& node, const Weights& weights) const;
  std::string free_path(const Names& wishes, const std::string& otherwise);
  void fill(const std::string& path, nn::Module& module, const Weights& weights);

  Adopt adopt_;
  std::map<std::string, nn::Module*> modules_;
  std::map<std::pair<const Node*, std::string>, std::shared_ptr<Made>> by_node_;
  std::map<std::string, std::shared_ptr<Made>> by_weight_;
  std::set<std::string> taken_, named_after_, learnt_;
};

}  // namespace spool::onnx

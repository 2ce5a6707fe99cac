// Module: a part of a model, with named parameters, buffers and children, and a training or evaluation mode.
#pragma once

#include <functional>
#include <spool/autograd/layer_ops.hpp>

namespace spool::nn {

/// A module is a member of its parent (`Dense head{*this, "head", 32, 10};`), is owned by it (`add<Dense>(...)`), or
/// stands alone. Parents point to their children, so modules cannot be copied or moved.
class Module {
 public:
  Module() = default;
  Module(Module& parent, const std::string& name) { attach(parent, name); }
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// Makes a child that this module owns, from the arguments of either of M's constructors.
  template <class M, class... Arguments>
  M& add(const std::string& name, Arguments&&... arguments) {
    std::unique_ptr<M> child;
    if constexpr (std::is_constructible_v<M, Module&, const std::string&, Arguments...> && !std::is_aggregate_v<M>) {
      child = std::make_unique<M>(*this, name, std::forward<Arguments>(arguments)...);
    } else {
      child = std::make_unique<M>(std::forward<Arguments>(arguments)...);
      child->attach(*this, name);
    }
    return static_cast<M&>(*owned_.emplace_back(std::move(child)));
  }

  /// The dotted path from the root, such as "layer1.0.conv1".
  const std::string& path() const { return path_; }

  /// All parameters, named by their paths from here. One that is shared comes once, under its first name.
  Parameters parameters() const {
    Parameters all;
    for (const Entry& entry : entries()) {
      if (entry.parameter.defined()) all.push_back(entry.parameter.named(entry.name));
    }
    return all;
  }

  int64_t parameter_count() const {
    int64_t count = 0;
    for (const Parameter& parameter : parameters()) count += parameter.shape().elements();
    return count;
  }

  /// Modules start in training mode.
  bool training() const { return training_; }
  void train(bool on = true) {
    training_ = on;
    for (const Child& child : children_) child.module->train(on);
  }
  void eval() { train(false); }

  /// Stops the training of this module, or of its part `name`, such as "layer1.0" or "conv1.weight". Batch norms in it
  /// keep their statistics. Returns how many parameters it has found.
  int freeze(const std::string& name = "") {
    int found = 0;
    frozen_ = frozen_ || name.empty();
    for (const Entry& entry : entries_) {
      if (entry.buffer || !(name.empty() || name == entry.name)) continue;
      entry.parameter.set_trainable(false);
      ++found;
    }
    for (const Child& child : children_) {
      if (name.empty() || name == child.name) found += child.module->freeze();
      if (name.starts_with(child.name + ".")) found += child.module->freeze(name.substr(child.name.size() + 1));
    }
    return found;
  }
  bool frozen() const { return frozen_; }

  /// Moves the parameters and the float buffers, and releases the gradients. Counters stay on the CPU.
  void to(Device device) {
    for (const Entry& entry : entries()) {
      if (entry.get().dtype() == DType::float32) entry.set(entry.get().to(device));
    }
  }

  /// Parameters and buffers under PyTorch's names and in its layouts. Like PyTorch's `state_dict`, it may share
  /// memory with the module: clone a tensor to keep it through training.
  NamedTensors state() const {
    NamedTensors tensors;
    for (const Entry& entry : entries()) {
      tensors[entry.name] = entry.stored_axes.empty() ? entry.get() : permute(entry.get(), entry.stored_axes);
    }
    return tensors;
  }

  /// Copies a `state`, in any float dtype. If names or shapes differ, the error lists them, and nothing has changed.
  /// Counters such as `num_batches_tracked` may be missing.
  void load_state(const NamedTensors& tensors) {
    const std::vector<Entry> all = entries();
    require_match(all, tensors);
    for (const Entry& entry : all) {
      if (!tensors.contains(entry.name)) continue;
      const Tensor value = tensors.at(entry.name).to(entry.get().dtype()).to(entry.get().device());
      entry.set(entry.stored_axes.empty() ? value.clone()
                                          : permute(value, detail::inverse_permutation(entry.stored_axes)));
    }
  }

 protected:
  /// Registers a parameter; keep it in a const member, since assigning another would not replace it here.
  /// `stored_axes`, if given, permutes it into the layout of `state`.
  Parameter parameter(const std::string& name, Tensor initial, std::vector<int> stored_axes = {}) {
    return parameter(name, Parameter(std::move(initial), name), std::move(stored_axes));
  }
  /// Registers an existing parameter, to share it.
  Parameter parameter(const std::string& name, const Parameter& shared, std::vector<int> stored_axes = {}) {
    claim(name);
    return entries_.emplace_back(Entry{name, shared, nullptr, std::move(stored_axes)}).parameter;
  }

  /// Registers state that is saved but not trained. The reference lasts as long as the module.
  Tensor& buffer(const std::string& name, Tensor initial) {
    claim(name);
    return *entries_.emplace_back(Entry{name, {}, std::make_shared<Tensor>(std::move(initial)), {}}).buffer;
  }

  /// Makes this module a child of `parent`, which it must not outlive.
  void attach(Module& parent, const std::string& name) {
    parent.claim(name);
    parent.children_.push_back({name, this});
    parent.name_children();
  }

 private:
  struct Child {
    std::string name;
    Module* module;
  };

  struct Entry {
    std::string name;
    Parameter parameter;             // either this
    std::shared_ptr<Tensor> buffer;  // or this
    std::vector<int> stored_axes;

    Tensor get() const { return buffer ? *buffer : parameter.value(); }
    void set(Tensor value) const {
      if (buffer) {
        *buffer = std::move(value);
      } else {
        parameter.set_value(std::move(value));
        parameter.zero_grad();
      }
    }
    Shape stored_shape() const {
      Shape shape = get().shape();
      for (int i = 0; i < std::ssize(stored_axes); ++i) shape[i] = get().shape()[stored_axes[i]];
      return shape;
    }
  };

  void claim(const std::string& name) const {
    const auto same = [&](const auto& other) { return other.name == name; };
    detail::require(!name.empty() && std::none_of(entries_.begin(), entries_.end(), same) &&
                        std::none_of(children_.begin(), children_.end(), same),
                    "Module", "the name '", name, "' is empty or taken; each part of a module needs its own.");
  }

  void name_children() {
    for (const Child& child : children_) {
      const std::string path = path_.empty() ? child.name : path_ + "." + child.name;
      if (std::exchange(child.module->path_, path) != path) child.module->name_children();
    }
  }

  std::vector<Entry> entries() const {
    std::vector<Entry> all;
    collect("", all);
    return all;
  }

  void collect(const std::string& prefix, std::vector<Entry>& all) const {
    for (const Entry& entry : entries_) {
      const auto same = [&](const Entry& other) { return !other.buffer && other.parameter.same_as(entry.parameter); };
      if (entry.buffer || std::none_of(all.begin(), all.end(), same))
        all.emplace_back(entry).name = prefix + entry.name;
    }
    for (const Child& child : children_) child.module->collect(prefix + child.name + ".", all);
  }

  static void require_match(const std::vector<Entry>& all, NamedTensors rest) {
    std::map<std::string, std::vector<std::string>> problems;
    for (const Entry& entry : all) {
      const auto given = rest.extract(entry.name);
      if (given.empty()) {
        if (entry.get().dtype() == DType::float32) problems["missing"].push_back(entry.name);
      } else if (given.mapped().shape() != entry.stored_shape()) {
        problems["of another shape"].push_back(
            detail::text(entry.name, " is ", given.mapped().shape(), " for ", entry.stored_shape()));
      }
    }
    for (const auto& [name, tensor] : rest) problems["extra"].push_back(name);
    std::string report;
    for (const auto& [kind, names] : problems) {
      report += detail::text("\n  ", names.size(), " ", kind, ": ", names[0]);
      for (size_t i = 1; i < std::min<size_t>(names.size(), 5); ++i) report += ", " + names[i];
      if (names.size() > 5) report += ", ...";
    }
    if (!report.empty()) throw Error("the weights do not fit the model:" + report);
  }

  std::string path_;
  bool training_ = true, frozen_ = false;
  std::vector<Entry> entries_;
  std::vector<Child> children_;
  std::vector<std::unique_ptr<Module>> owned_;
};

/// A module from one variable to another.
class Layer : public Module {
 public:
  using Module::Module;
  virtual Variable operator()(const Variable& x) = 0;
};

/// Runs its steps in order. Modules are named by their positions, from "0", as in PyTorch; functions count too.
class Sequential : public Layer {
 public:
  using Layer::Layer;

  template <class M, class... Arguments>
  M& append(Arguments&&... arguments) {
    M& child = add<M>(std::to_string(steps_.size()), std::forward<Arguments>(arguments)...);
    steps_.emplace_back(std::ref(child));
    return child;
  }

  /// A step without state, such as `relu` or a lambda.
  void append(Variable (*function)(const Variable&)) { steps_.emplace_back(function); }
  template <class Function>
  void append(Function function) {
    steps_.emplace_back(std::move(function));
  }

  Variable operator()(const Variable& x) override {
    Variable value = x;
    for (const auto& step : steps_) value = step(value);
    return value;
  }

 private:
  std::vector<std::function<Variable(const Variable&)>> steps_;
};

}  // namespace spool::nn

// Module: a part of a model, with named parameters, buffers and children, and a training or evaluation mode.
#pragma once

#include <set>
#include <spool/autograd/variable.hpp>

namespace spool::nn {

struct LoadOptions {
  bool partial = false;  // what does not match is passed over
};

/// The names that a `load_state` could not match.
struct Mismatches {
  std::vector<std::string> missing, extra, misshapen;
};

/// A module is a member of its parent (`Dense head{*this, "head", 32, 10};`), is owned by it (`add<Dense>(...)`), or
/// stands alone. Parents point to their children, so modules cannot be copied or moved.
class Module {
 public:
  Module() = default;
  Module(Module& parent, const std::string& name) { attach(parent, name); }
  /// A child that ends before its parent leaves it, and frees its name.
  virtual ~Module();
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
  Parameters parameters() const;

  int64_t parameter_count() const;

  /// The state that is not trained, such as running statistics, by path. The tensors share their memory with the
  /// module.
  NamedTensors buffers() const;
  /// Copies such tensors back.
  void load_buffers(const NamedTensors& tensors);

  /// Modules start in training mode.
  bool training() const { return training_; }
  void train(bool on = true);
  void eval() { train(false); }
  /// For inference on the CPU: each weight is kept in the layout that its product reads, and not packed at every call.
  /// It changes no result, but takes the weights' memory again, and four times that for 3x3 convolutions. Weights in 16
  /// bits stay as they are.
  void pack_weights() const;

  /// Stops the training of this module, or of its part `name`, such as "layer1.0" or "conv1.weight". Batch norms in it
  /// keep their statistics. Returns how many parameters it has found.
  int freeze(const std::string& name = "");
  bool frozen() const { return frozen_; }

  /// Moves the parameters and the float buffers, and releases the gradients. Counters stay on the CPU.
  void to(Device device);

  /// Parameters and buffers under PyTorch's names and in its layouts. They are for reading: some share memory
  /// with the module and some are copies, so clone one to keep it through training, and change weights only by
  /// `load_state`, `blend` or a parameter's `set_value`.
  NamedTensors state() const;

  /// Copies a `state`, in any float dtype. If names or shapes differ, the error lists them, and nothing has changed,
  /// unless the load is partial. Counters such as `num_batches_tracked` may be missing. A tensor that has no other
  /// handle is taken, not copied. A module that was made on `meta` moves to the tensors' device, so it is loaded with
  /// no initialisation.
  Mismatches load_state(NamedTensors tensors, LoadOptions options = {});

  /// Moves each parameter and buffer by `share` of the way to that of a module of the same kind. 1 copies them, and a
  /// small share keeps a moving average. Counters are copied.
  void blend(const Module& other, float share = 1);

 protected:
  /// Registers a parameter; keep it in a const member, since assigning another would not replace it here.
  /// `stored_axes`, if given, permutes it into the layout of `state`.
  Parameter parameter(const std::string& name, Tensor initial, std::vector<int> stored_axes = {});
  /// Registers an existing parameter, to share it.
  Parameter parameter(const std::string& name, const Parameter& shared, std::vector<int> stored_axes = {});

  /// Registers state that is saved but not trained. The reference lasts as long as the module.
  Tensor& buffer(const std::string& name, Tensor initial);

  /// Makes this module a child of `parent`.
  void attach(Module& parent, const std::string& name);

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
    void set(Tensor value) const;
    Shape stored_shape() const;
  };

  void claim(const std::string& name);
  void set_path(const std::string& parent, const std::string& name);

  std::vector<Entry> entries() const;

  void collect(const std::string& prefix, std::vector<Entry>& all) const;

  static Mismatches compare(const std::vector<Entry>& all, NamedTensors rest, bool must_match);

  Module* parent_ = nullptr;
  std::string path_;
  bool training_ = true, frozen_ = false;
  std::vector<Entry> entries_;
  std::vector<Child> children_;
  std::set<std::string> names_;  // of both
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

// Variable: a tensor that a tape can differentiate. Parameter: one that is trained.
#pragma once

#include <spool/core/math.hpp>

namespace spool {

class Backward;
struct Keep;
struct Op;

namespace detail {
class Budget;
struct Node;
struct Slot;
}  // namespace detail

/// Copies refer to the same value and gradient.
class Variable {
 public:
  /// No variable: `defined()` is false.
  Variable() = default;
  /// A constant: no gradient flows to it.
  Variable(Tensor value);

  bool defined() const { return slot_ != nullptr; }
  const Shape& shape() const;
  /// Computed again if the tape has dropped it.
  Tensor value() const;
  float item() const { return value().item(); }
  /// The same value, as a constant.
  Variable detach() const { return value(); }

 private:
  friend class Parameter;
  friend class Tape;
  friend std::vector<Variable> record_outputs(Op, const std::vector<Variable>&, Keep,
                                              std::function<Tensors(const Tensors&)>, std::function<void(Backward&)>);
  detail::Slot& slot() const;

  std::shared_ptr<detail::Slot> slot_;
};

/// Prints the value.
std::ostream& operator<<(std::ostream& stream, const Variable& variable);

namespace detail {
/// An option that takes a variable or a tensor, either of which may be undefined.
struct MaybeVariable : Variable {
  MaybeVariable() = default;
  MaybeVariable(const Variable& given) : Variable(given) {}
  MaybeVariable(const Tensor& given) : Variable(given.defined() ? Variable(given) : Variable()) {}
};
}  // namespace detail

/// A variable that collects gradients over `backward` calls until an optimizer's step or `zero_grad` releases them.
class Parameter : public Variable {
 public:
  Parameter() = default;
  /// It gets its own copy of a tensor that has other handles, since optimizers change it in place.
  explicit Parameter(Tensor value, std::string name = "");

  const std::string& name() const { return name_; }
  /// The same parameter under another name.
  Parameter named(std::string name) const;
  bool same_as(const Parameter& other) const { return slot_ == other.slot_; }
  const void* identity() const { return slot_.get(); }

  /// Undefined if there is none.
  const Tensor& gradient() const;
  void set_gradient(Tensor gradient) const;
  void zero_grad() const;

  /// Replaces the value by one of the same shape.
  void set_value(Tensor value) const;

  /// A parameter that is not trainable is a constant to the tape.
  bool trainable() const;
  void set_trainable(bool trainable) const;

 private:
  friend class Tape;
  explicit Parameter(std::shared_ptr<detail::Slot> slot);

  std::string name_;
};

using Parameters = std::vector<Parameter>;

}  // namespace spool

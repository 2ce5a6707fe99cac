// Variable: a tensor that a tape can differentiate. Parameter: one that is trained.
#pragma once

#include <memory>
#include <spool/core/math.hpp>
#include <string>
#include <vector>

namespace spool {

class Tape;

namespace detail {

struct Node;
struct Slot;

/// What brings back the values that a tape has let go.
struct Keeper {
  virtual ~Keeper() = default;
  virtual std::vector<Tensor> restore(const std::vector<Slot*>& wanted) = 0;
};

/// The place of one value in a computation. It outlives the value, which goes when no Variable refers to it.
struct Slot {
  Tensor value;  // empty if the tape has dropped it
  Tensor gradient;
  Shape shape;
  DType dtype = DType::float32;  // of the value and of the gradient
  bool trainable = false;

  const Tape* tape = nullptr;  // while the tape that recorded it lives: that tape, the op, and which of its outputs
  Keeper* keeper = nullptr;
  const Node* producer = nullptr;
  int output = 0;

  int64_t earlier_changes = 0;  // those before `value` came, less those that it came with

  Tensor read() { return value.defined() || keeper == nullptr ? value : keeper->restore({this})[0]; }

  /// How often the slot's content has changed. Dropping a value and bringing it back is no change.
  int64_t version() const { return earlier_changes + value.version(); }
  void replace(Tensor other, int64_t changes) {
    earlier_changes = version() + changes - other.version();
    value = std::move(other);
  }

  void add_gradient(Tensor more) {
    if (gradient.defined()) more = std::move(gradient) + more;
    gradient = more.to(dtype);
  }
};

}  // namespace detail

/// Copies refer to the same value and gradient.
class Variable {
 public:
  /// No variable: `defined()` is false.
  Variable() = default;

  /// A constant: no gradient flows to it.
  Variable(Tensor value) : slot_(std::make_shared<detail::Slot>()) {
    detail::require(value.defined(), "Variable", "the tensor is undefined.");
    slot_->shape = value.shape();
    slot_->dtype = value.dtype();
    slot_->value = std::move(value);
  }

  bool defined() const { return slot_ != nullptr; }
  const Shape& shape() const { return slot().shape; }

  /// Computed again if the tape has dropped it.
  Tensor value() const { return slot().read(); }
  float item() const { return value().item(); }

  /// The same value, as a constant.
  Variable detach() const { return value(); }

 protected:
  detail::Slot& slot() const {
    detail::require(defined(), "Variable", "it is undefined: it was never given a value.");
    return *slot_;
  }

 private:
  friend class Tape;
  std::shared_ptr<detail::Slot> slot_;
};

/// A variable that collects gradients over `backward` calls until an optimizer's step or `zero_grad` releases them.
class Parameter : public Variable {
 public:
  Parameter() = default;
  /// It gets its own copy of a tensor that has other handles, since optimizers change it in place.
  explicit Parameter(Tensor value, std::string name = "") : Variable(own(std::move(value))), name_(std::move(name)) {
    slot().trainable = true;
  }

  const std::string& name() const { return name_; }
  /// The same parameter under another name.
  Parameter named(std::string name) const {
    Parameter same = *this;
    same.name_ = std::move(name);
    return same;
  }
  bool same_as(const Parameter& other) const { return &slot() == &other.slot(); }

  /// Undefined if there is none.
  const Tensor& gradient() const { return slot().gradient; }
  void set_gradient(Tensor gradient) const {
    require_shape("gradient", gradient);
    slot().gradient = std::move(gradient);
  }
  void zero_grad() const { slot().gradient = {}; }

  /// Replaces the value by one of the same shape.
  void set_value(Tensor value) const {
    require_shape("value", value);
    slot().dtype = value.dtype();
    slot().replace(own(std::move(value)), 1);
  }

  /// A parameter that is not trainable is a constant to the tape.
  bool trainable() const { return slot().trainable; }
  void set_trainable(bool trainable) const { slot().trainable = trainable; }

 private:
  static Tensor own(Tensor value) { return value.unique() || !value.defined() ? std::move(value) : value.clone(); }

  void require_shape(const char* what, const Tensor& tensor) const {
    detail::require(tensor.defined() && tensor.shape() == shape(), "Parameter", "'", name_, "' is ", shape(),
                    ", but its new ", what, " is ", tensor.shape(), ".");
  }

  std::string name_;
};

using Parameters = std::vector<Parameter>;

}  // namespace spool

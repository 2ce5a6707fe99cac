// Private: what a Variable refers to.
#pragma once

#include <spool/autograd/tape.hpp>

namespace spool::detail {

/// The tensor, or a copy if it has other handles.
inline Tensor own(Tensor value) { return value.unique() || !value.defined() ? std::move(value) : value.clone(); }

/// The place of one value in a computation. It outlives the value, which goes when no Variable refers to it.
struct Slot {
  Tensor value;  // empty if the tape has dropped it
  Tensor gradient;
  Shape shape;
  DType dtype = DType::float32;  // of the value and of the gradient
  bool trainable = false;
  std::string name;  // a parameter's first

  // While the tape that recorded it lives: that tape, what brings the value back, the op, and which of its outputs.
  const Tape* tape = nullptr;
  Budget* budget = nullptr;
  const Node* producer = nullptr;
  int output = 0;

  int64_t earlier_changes = 0;  // those before `value` came, less those that it came with

  Tensor read();
  void become_constant() { tape = nullptr, budget = nullptr, producer = nullptr; }
  /// How often the slot's content has changed. Dropping a value and bringing it back is no change.
  int64_t version() const { return earlier_changes + value.version(); }
  void replace(Tensor other, int64_t changes) {
    earlier_changes = version() + changes - other.version();
    value = std::move(other);
  }
};

}  // namespace spool::detail

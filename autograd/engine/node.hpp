// Private: one recorded op. How to compute it again, how to differentiate it, and the tensors that this takes.
#pragma once

#include <spool/autograd/engine/slot.hpp>
#include <spool/autograd/record.hpp>
#include <utility>

namespace spool::detail {

/// A node's link to one of its inputs or outputs.
struct Link {
  std::shared_ptr<Slot> slot;   // null for an input that was left out
  std::shared_ptr<Slot> hold;   // a Variable's reference, which keeps the value
  std::weak_ptr<Slot> holders;  // of an output: expires with the last Variable
  int64_t version = 0;
  bool kept = false;    // the backward rule may read it
  bool wanted = false;  // of an input: the running backward pass needs its gradient
};

struct Node : Op {
  explicit Node(Op op) : Op(std::move(op)) {}

  std::string layer{InLayer::current()};
  std::vector<Link> inputs, outputs;
  std::function<Tensors(const Tensors&)> forward;
  std::function<void(Backward&)> backward;
  Precision precision = current_precision();
  size_t position = 0;  // on the tape
  double flops = 0;     // of its forward pass
  bool released = false;

  void require_unchanged(const Link& link) const {
    if (!link.slot) return;
    require(
        link.slot->version() == link.version, name, "the tensor ", link.slot->shape,
        " was changed in place after this op used it. Call backward before the optimizer's step, or change a clone.");
  }
};

inline const Node& node_of(const Slot& slot) { return *slot.producer; }

}  // namespace spool::detail

// Private: one recorded op. How to compute it again, how to differentiate it, and the tensors that this takes.
#pragma once

#include <spool/autograd/record.hpp>
#include <spool/autograd/slot.hpp>
#include <spool/core/memory_guard.hpp>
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

  // Of an output, for the memory budget.
  std::shared_ptr<Spilled> spilled;
  bool prefetch_tried = false, settled = false;
  size_t last_use = 0;
  double dependent_work = 0;
};

struct Node {
  std::string name, layer;
  std::vector<Link> inputs, outputs;
  std::function<Tensors(const Tensors&)> forward;
  std::function<void(Backward&)> backward;
  Precision precision = current_precision();
  size_t position = 0;  // on the tape
  bool released = false;

  double work = 0, replay_work = 0;  // of itself, and with the absent values before it

  void require_unchanged(const Link& link) const {
    if (!link.slot) return;
    require(
        link.slot->version() == link.version, name, "the tensor ", link.slot->shape,
        " was changed in place after this op used it. Call backward before the optimizer's step, or change a clone.");
  }
};

using Nodes = std::vector<std::unique_ptr<Node>>;

inline const Node& node_of(const Slot& slot) { return *slot.producer; }

}  // namespace spool::detail

// Private: brings back values that a tape has dropped or spilled.
#pragma once

#include <set>
#include <spool/autograd/engine/ledger.hpp>
#include <unordered_map>
#include <utility>

namespace spool::detail {

/// Finds the ops between the wanted values and those that are at hand, and runs them once each, in their first order.
/// It holds a value only until its last use, so it needs no more memory than that part of the forward pass did.
class Replay {
 public:
  /// Without `use_spilled`, a spilled value is computed again too.
  Replay(const Tape& tape, Ledger& ledger, bool use_spilled)
      : nodes_(nodes_of(tape)), tape_(&tape), ledger_(ledger), use_spilled_(use_spilled) {}

  /// Null slots give undefined tensors. Values that a Variable or a backward rule refers to also return to their slots.
  Tensors run(const std::vector<Slot*>& wanted, TapeStatistics& statistics) {
    for (Slot* slot : wanted) need(slot);
    // An op's inputs come from earlier ops, so one pass from the back finds all.
    for (auto position = positions_.end(); position != positions_.begin();) {
      for (const Link& link : nodes_[*--position]->inputs) need(link.slot.get());
    }
    for (const size_t position : positions_) {
      const Node& node = *nodes_[position];
      compute(node);
      ++statistics.replays;
      statistics.replayed_work += ledger_[node].work;
    }
    Tensors values;
    for (Slot* slot : wanted) values.push_back(take(slot));
    return values;
  }

 private:
  struct Need {
    int uses = 0;
    Tensor value;  // while it is here, a budget cannot take it away
  };

  const Link& source_of(const Slot& slot) const { return node_of(slot).outputs[slot.output]; }

  void need(Slot* slot) {
    if (slot == nullptr || slot->tape != tape_) return;
    Need& entry = needs_[slot];
    ++entry.uses;
    entry.value = slot->value;
    if (!entry.value.defined() && !(use_spilled_ && ledger_[*slot].spilled)) positions_.insert(node_of(*slot).position);
  }

  Tensor take(Slot* slot) {
    if (slot == nullptr) return {};
    if (slot->tape != tape_) return slot->read();
    Need& entry = needs_.at(slot);
    if (!entry.value.defined()) give(source_of(*slot), ledger_[*slot].spilled->fetch());
    return --entry.uses > 0 ? entry.value : std::exchange(entry.value, {});
  }

  void give(const Link& link, const Tensor& value) {
    if (!link.holders.expired() && !link.slot->value.defined()) link.slot->replace(value, 0);
    const auto entry = needs_.find(link.slot.get());
    if (entry != needs_.end() && entry->second.uses > 0 && !entry->second.value.defined()) entry->second.value = value;
  }

  void compute(const Node& node) {
    const InLayer in_layer(node.layer);
    const PrecisionScope as_recorded(node.precision);
    Tensors in;
    for (const Link& link : node.inputs) {
      node.require_unchanged(link);
      in.push_back(take(link.slot.get()));
    }
    const Tensors out = node.forward(in);
    for (size_t i = 0; i < out.size(); ++i) give(node.outputs[i], out[i]);
  }

  const Nodes& nodes_;
  const Tape* tape_;
  Ledger& ledger_;
  bool use_spilled_;
  std::unordered_map<const Slot*, Need> needs_;
  std::set<size_t> positions_;
};

}  // namespace spool::detail

// Private: the memory budget's table of a tape's ops and values.
#pragma once

#include <spool/autograd/engine/node.hpp>
#include <spool/core/memory/memory_guard.hpp>

namespace spool::detail {

inline int64_t bytes_of(const Link& link) {
  return link.slot ? link.slot->shape.elements() * size_of(link.slot->dtype) : 0;
}

/// Work is an estimate of time, counted in bytes of memory traffic.
class Ledger {
 public:
  struct OpEntry {
    double work;             // of the op alone
    double replay_work = 0;  // with that of the absent values before it
    size_t first_value;
  };

  struct ValueEntry {
    std::shared_ptr<Spilled> spilled;
    bool prefetch_tried = false;
    bool settled = false;       // it must stay, since what a replay would read may have changed
    size_t last_use = 0;        // a position on the tape
    double dependent_work = 0;  // of the absent values after it, whose replay would start from it
  };

  void add(const Node& node) {
    // Tensor cores make arithmetic in 16 bits far cheaper.
    double work = 1 + node.flops / (!node.outputs.empty() && size_of(node.outputs[0].slot->dtype) == 2 ? 100 : 10);
    for (const auto* links : {&node.inputs, &node.outputs}) {
      for (const Link& link : *links) work += static_cast<double>(bytes_of(link));
    }
    ops_.push_back({.work = work, .first_value = values_.size()});
    values_.resize(values_.size() + node.outputs.size());
  }

  OpEntry& operator[](const Node& node) { return ops_[node.position]; }
  /// The slot must be one of this tape's.
  ValueEntry& operator[](const Slot& slot) { return values_[(*this)[node_of(slot)].first_value + slot.output]; }
  ValueEntry& operator[](const Link& link) { return (*this)[*link.slot]; }

 private:
  std::vector<OpEntry> ops_;
  std::vector<ValueEntry> values_;
};

}  // namespace spool::detail

// The memory budget. Which of a tape's values stay on their device, which are dropped, and which are spilled.
//
// Nothing happens until a new tensor would not fit. Then the value goes that is cheapest to bring back for the bytes
// that it frees and the time that they stay free (after Kirisame et al., 2021, Dynamic Tensor Rematerialization). Costs
// follow from shapes, not from a clock, so a step on `meta` makes the same choices as a real one.
#include <spool/autograd/engine/budget.hpp>

#include <cmath>
#include <optional>
#include <spool/autograd/engine/replay.hpp>

namespace spool::detail {
namespace {

class Rematerializer : public Budget, MemoryGuard {
 public:
  Rematerializer(const Tape& tape, const TapeOptions& options)
      : nodes_(nodes_of(tape)), tape_(&tape), limit_(options.memory_budget), space_(options.spill_dir) {
    if (limit_) require(*limit_ >= 0, "Tape", "the memory budget is negative: ", *limit_, ".");
    watch(limit_.has_value());
  }

  const TapeStatistics& statistics() const override { return statistics_; }
  bool has_limit() const override { return limit_.has_value(); }

  void after_recording(const Node& node) override {
    ledger_.add(node);
    statistics_.recorded_work += ledger_[node].work;
    reach(node);
  }

  void before_backward(const std::vector<Node*>& order) override {
    for (const Node* node : order) {
      for (const Link& link : node->outputs) ledger_[link].settled = false;
    }
  }

  Tensors before_rule(const Node& node) override {
    if (!has_limit()) return {};
    reach(node);
    std::vector<Slot*> kept;
    for_kept(node, [&](const Link& link) { kept.push_back(link.slot.get()); });
    Tensors held = restore(kept);
    look_ahead();
    return held;
  }

  void after_rule(const Node& node) override {
    for (const Link& link : node.outputs) {
      if (node.released && link.holders.expired()) ledger_[link].spilled = nullptr;
    }
  }

  void drop(Slot& slot) override {
    slot.replace({}, 0);
    dropping_ = true;
  }

  /// Brings back the dropped values that a Variable outside the tape can still ask for. An optimizer may next change
  /// what a replay of them would read, so they stay, unless another backward pass goes through their ops.
  void after_backward() override {
    if (!dropping_) return;
    std::unordered_map<const Slot*, int64_t> holds;
    for (const auto& node : nodes_) for_kept(*node, [&](const Link& link) { ++holds[link.slot.get()]; });
    std::vector<Slot*> wanted;
    for (const auto& node : nodes_) {
      for (const Link& link : node->outputs) {
        if (link.holders.use_count() > holds[link.slot.get()]) wanted.push_back(link.slot.get());
      }
    }
    restore(wanted);
    for (Slot* slot : wanted) ledger_[*slot].settled = true;
  }

  void end() noexcept override {
    limit_.reset();
    watch(false);
    try {
      after_backward();
    } catch (...) {  // NOLINT(bugprone-empty-catch): such a variable's value is undefined, which its reader is told
    }
  }

  Tensors restore(const std::vector<Slot*>& wanted) override {
    if (limit_ != 0) {
      try {
        return Replay(*tape_, ledger_, true).run(wanted, statistics_);
      } catch (const OutOfMemory&) {
        if (!limit_) throw;
      }
    }
    // What a replay starts from may be in its own way. From nothing, it fits in the least budget.
    for (const Group& group : groups()) drop(group);
    return Replay(*tape_, ledger_, false).run(wanted, statistics_);
  }

 private:
  static constexpr size_t reach_ahead = 16;  // ops

  void reach(const Node& node) {
    now_ = node.position;
    if (!device_ && !node.outputs.empty()) device_ = node.outputs[0].slot->value.device();
  }

  template <class Visit>
  static void for_kept(const Node& node, const Visit& visit) {
    for (const auto* links : {&node.inputs, &node.outputs}) {
      for (const Link& link : *links) {
        if (link.hold) visit(link);
      }
    }
  }

  /// Starts to fetch the spilled value that backward reaches next, if there is room.
  void look_ahead() {
    for (size_t position = now_; statistics_.spills > 0 && position-- > 0 && position + reach_ahead > now_;) {
      for (Link& link : nodes_[position]->outputs) {
        if (!ledger_[link].spilled || link.slot->value.defined() || link.holders.expired() ||
            ledger_[link].prefetch_tried)
          continue;
        if (budgeted_bytes(*device_) + bytes_of(link) > *limit_ - 64) return;
        ledger_[link].prefetch_tried = true;
        ledger_[link].spilled->prefetch();
        ++statistics_.prefetches;
      }
    }
  }

  /// Values that share their numbers, as a reshape's do, and so must go together.
  using Group = std::vector<Link*>;

  void make_room(Device device, int64_t bytes) override {
    if (device != device_) return;
    if (*limit_ == 0) {
      for (const Group& group : groups()) drop(group);
      return;
    }
    while (budgeted_bytes(device) + bytes > *limit_) {
      if (give_up_one(device)) continue;
      const auto mebibytes = [](int64_t count) { return static_cast<double>(count) / (1 << 20); };
      throw OutOfMemory(
          text("the memory budget of ", mebibytes(*limit_), " MiB is too small: ", mebibytes(budgeted_bytes(device)),
               " MiB are in use and cannot go, and ", InLayer::current().empty() ? "an op" : InLayer::current(),
               " needs ", mebibytes(bytes), " more. Raise the budget, or use a smaller batch."));
    }
  }

  bool give_up_one(Device device) override {
    if (device != device_) return false;
    const std::vector<Group> all = groups();
    if (all.empty()) return cancel_prefetch();
    weigh();
    const Group* best = nullptr;
    double lowest = INFINITY;
    bool spill = false;
    for (const Group& group : all) {
      const auto bytes = static_cast<double>(bytes_of(*group[0]));
      double replaying = 0;
      size_t last_use = 0;
      for (const Link* link : group) {
        // What backward has passed is wanted only at the end, when all before it is gone.
        const Node& node = node_of(*link->slot);
        replaying = std::max(replaying, node.released ? 2 * statistics_.recorded_work
                                                      : ledger_[node].replay_work + ledger_[*link].dependent_work);
        last_use = std::max(last_use, ledger_[*link].last_use);
      }
      const double spilling =
          group.size() > 1 ? INFINITY : bytes * space_.relative_cost(device) / (ledger_[*group[0]].spilled ? 2 : 1);
      const double idle = 1 + static_cast<double>(now_ - std::min(last_use, now_));
      const double score = std::min(replaying, spilling) / (bytes * std::sqrt(idle));
      if (best == nullptr || score < lowest)
        std::tie(best, lowest, spill) = std::tuple(&group, score, spilling < replaying);
    }
    if (Link& first = *best->front(); spill && !ledger_[first].spilled) {
      ledger_[first].spilled = space_.put(first.slot->value);
      if (ledger_[first].spilled) ++statistics_.spills;
    }
    drop(*best);
    return true;
  }

  /// What could go: values that nothing but their slots refers to, and that a replay would give again.
  std::vector<Group> groups() {
    std::vector<Group> all;
    std::unordered_map<const void*, size_t> by_storage;
    for (const auto& node : nodes_) {
      for (Link& link : node->outputs) {
        if (ledger_[link].settled) continue;
        const Tensor& value = link.slot->value;
        if (!value.defined() || value.device() != device_ || value.size() == 0 || link.slot->version() != link.version)
          continue;
        const auto [entry, fresh] = by_storage.emplace(sharing(value).storage, all.size());
        (fresh ? all.emplace_back() : all[entry->second]).push_back(&link);
      }
    }
    std::erase_if(all, [](const Group& group) { return sharing(group[0]->slot->value).handles != std::ssize(group); });
    return all;
  }

  static void drop(const Group& group) {
    for (const Link* link : group) link->slot->replace({}, 0);
  }

  bool cancel_prefetch() {
    for (const auto& node : nodes_) {
      for (const Link& link : node->outputs) {
        if (ledger_[link].spilled && ledger_[link].spilled->prefetched())
          return ledger_[link].spilled->fetch().defined();
      }
    }
    return false;
  }

  /// Losing a value costs its op, the longest run of absent values before it, and the longest after it, which would
  /// start from it. So cheap ops go first, and what stays is spread out like checkpoints.
  void weigh() {
    const auto absent = [&](const Link& link) { return !link.slot->value.defined() && !ledger_[link].spilled; };
    const auto for_sources = [&](const Node& node, const auto& visit) {
      for (const Link& link : node.inputs) {
        if (link.slot && link.slot->tape == tape_)
          visit(nodes_[node_of(*link.slot).position]->outputs[link.slot->output]);
      }
    };
    for (const auto& node : nodes_) {
      double before = 0;
      for_sources(*node, [&](Link& source) {
        if (absent(source)) before = std::max(before, ledger_[node_of(*source.slot)].replay_work);
        if (!node->released) ledger_[source].last_use = node->position;
      });
      ledger_[*node].replay_work = ledger_[*node].work + before;
      for (Link& link : node->outputs)
        std::tie(ledger_[link].dependent_work, ledger_[link].last_use) = std::pair(0.0, node->position);
    }
    for (size_t position = nodes_.size(); position-- > 0;) {
      Node& node = *nodes_[position];
      double after = 0;
      for (const Link& link : node.outputs) {
        if (!node.released && absent(link) && (!link.holders.expired() || ledger_[link].dependent_work > 0))
          after = std::max(after, ledger_[node].work + ledger_[link].dependent_work);
      }
      for_sources(node, [&](Link& source) {
        ledger_[source].dependent_work = std::max(ledger_[source].dependent_work, after);
      });
    }
  }

  const Nodes& nodes_;
  const Tape* tape_;
  std::optional<int64_t> limit_;
  SpillSpace space_;
  Ledger ledger_;
  TapeStatistics statistics_;
  std::optional<Device> device_;
  size_t now_ = 0;  // a position on the tape
  bool dropping_ = limit_.has_value();
};

}  // namespace

std::unique_ptr<Budget> make_budget(const Tape& tape, const TapeOptions& options) {
  return std::make_unique<Rematerializer>(tape, options);
}

}  // namespace spool::detail

// The tape: it records ops while it lives, owns what their backward rules need, and runs those in reverse.
#pragma once

#include <optional>
#include <spool/autograd/budget.hpp>
#include <unordered_map>
#include <utility>

namespace spool {

struct BackwardOptions {
  /// Only these parameters get gradients, and only the ops that lead to them run.
  std::optional<Parameters> only = {};
  /// Keep the saved tensors, for another backward pass through the same ops.
  bool keep = false;
  /// Called for each parameter as soon as its gradient is complete.
  std::function<void(const Parameter&)> on_complete = {};
};

/// While a Tape lives, it records this thread's ops that depend on a trainable parameter.
class Tape {
 public:
  explicit Tape(const TapeOptions& options = {}) : budget_(nodes_, this, options) { scopes.push_back(this); }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  ~Tape() {
    std::erase(scopes, this);  // tapes need not end in the reverse of their order
    budget_.end();
    for (const auto& node : nodes_) release(*node);
    try {
      refill();
    } catch (
        ...) {  // NOLINT(bugprone-empty-catch): such a variable's value is then undefined, which its reader is told
    }
    for (const auto& node : nodes_) {
      for (const detail::Link& link : node->outputs) {  // what is still in use becomes a constant
        link.slot->tape = nullptr;
        link.slot->keeper = nullptr;
        link.slot->producer = nullptr;
      }
    }
  }

  /// The newest of this thread's tapes, unless a NoRecord is newer.
  static Tape* current() { return scopes.empty() ? nullptr : scopes.back(); }

  /// Whether an op on `variable` would be recorded.
  static bool tracks(const Variable& variable) {
    const detail::Slot* slot = variable.slot_.get();
    return current() != nullptr && slot != nullptr && (slot->trainable || slot->tape == current());
  }

  /// Adds the gradient of the scalar `loss` to each parameter that it depends on.
  void backward(const Variable& loss, const BackwardOptions& options = {}) {
    detail::Slot& root = loss.slot();
    detail::require(root.shape.elements() == 1, "backward", "the loss is ", root.shape,
                    ", not a single number. Take its sum or mean first.");
    detail::require(root.tape == this, "backward",
                    "this tape did not record the loss. Create the tape before the forward pass, and let the loss "
                    "depend on a trainable parameter.");
    std::unordered_map<const detail::Slot*, int> uses;
    const std::vector<detail::Node*> order = plan(root, options, uses);
    if (order.empty()) return;
    root.gradient = Tensor::full(root.shape, 1, loss.value().device()).to(root.dtype);
    for (detail::Node* node : order) {
      run(*node);
      if (!options.keep) release(*node);
      for (const detail::Link& link : node->inputs) {
        if (options.on_complete && link.wanted && link.slot->trainable && --uses[link.slot.get()] == 0) {
          Parameter complete;
          complete.slot_ = link.slot;
          options.on_complete(complete);
        }
      }
    }
    refill();  // now, before an optimizer changes what a replay would read
  }

  /// Frees the value of a recorded variable. Its op is replayed when the value is next needed.
  void drop(const Variable& variable) {
    detail::require(variable.slot().tape == this, "drop",
                    "this tape did not record the variable, so cannot replay it.");
    variable.slot().replace({}, 0);
    dropping_ = true;
  }

  const TapeStatistics& statistics() const { return budget_.statistics; }

  /// One line per op: its layer, its name, its shapes, and a * on each tensor that is kept for backward.
  friend std::string to_string(const Tape& tape) {
    const auto list = [](const std::vector<detail::Link>& links) {
      std::string shapes;
      for (const detail::Link& link : links) {
        if (link.slot) shapes += detail::text(" ", link.slot->shape, link.kept ? "*" : "");
      }
      return shapes;
    };
    std::string lines;
    for (const auto& node : tape.nodes_) {
      lines += detail::text(node->layer, node->layer.empty() ? "" : ": ", node->name, list(node->inputs), " ->",
                            list(node->outputs), "\n");
    }
    return lines;
  }

 private:
  friend class NoRecord;
  template <class Forward, class Rule>
  friend auto record(std::string_view, const std::vector<Variable>&, Keep, Forward, Rule);

  std::vector<Variable> append(std::unique_ptr<detail::Node> node, const std::vector<Variable>& inputs, Keep keep,
                               Tensors values) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      detail::Link& link = node->inputs.emplace_back();
      if (!inputs[i].defined()) continue;
      const detail::Slot& slot = inputs[i].slot();
      // What this tape cannot compute again, it holds on to.
      link.slot = slot.tape == this ? node_of(slot).outputs[slot.output].slot : inputs[i].slot_;
      link.kept = (keep.input_bits & Keep::bit(i)) != 0;
      if (link.kept) link.hold = inputs[i].slot_;
      link.version = slot.version();
    }
    std::vector<Variable> results(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      detail::Link& link = node->outputs.emplace_back();
      link.version = values[i].version();
      link.slot = Variable(std::move(values[i])).slot_;
      link.slot->tape = this;
      link.slot->keeper = &budget_;
      link.slot->producer = node.get();
      link.slot->output = static_cast<int>(i);
      // Variables share a count of their own: the last one to go takes the value along, and leaves the slot.
      results[i].slot_ = {link.slot.get(),
                          [slot = link.slot](detail::Slot*) mutable { std::exchange(slot, {})->replace({}, 0); }};
      link.holders = results[i].slot_;
      link.kept = (keep.output_bits & Keep::bit(i)) != 0;
      if (link.kept) link.hold = results[i].slot_;
    }
    node->position = nodes_.size();
    budget_.statistics.recorded_work += node->work;
    budget_.reach(*nodes_.emplace_back(std::move(node)));
    return results;
  }

  /// The values of an op's inputs. Under a budget they come back together, so that none pushes another out.
  static Tensors values_of(const std::vector<Variable>& inputs) {
    std::vector<detail::Slot*> slots;
    slots.reserve(inputs.size());
    for (const Variable& input : inputs) slots.push_back(input.slot_.get());
    if (current() != nullptr && current()->budget_.active()) return current()->budget_.restore(slots);
    Tensors values;
    for (detail::Slot* slot : slots) values.push_back(slot != nullptr ? slot->read() : Tensor());
    return values;
  }

  /// The ops between the loss and the wanted parameters, last first. Counts how many of them use each parameter.
  std::vector<detail::Node*> plan(const detail::Slot& root, const BackwardOptions& options,
                                  std::unordered_map<const detail::Slot*, int>& uses) {
    for (const Parameter& parameter : options.only.value_or(Parameters())) uses[parameter.slot_.get()] = 0;
    std::vector<bool> leads(nodes_.size());  // to a wanted parameter
    for (const auto& node : nodes_) {
      for (detail::Link& link : node->inputs) {
        const detail::Slot* slot = link.slot.get();
        link.wanted =
            slot != nullptr && (slot->tape == this ? leads[node_of(*slot).position]
                                                   : slot->trainable && (!options.only || uses.contains(slot)));
        if (link.wanted) leads[node->position] = true;
      }
    }
    std::vector<bool> reached(nodes_.size());  // from the loss
    reached[node_of(root).position] = leads[node_of(root).position];
    std::vector<detail::Node*> order;
    for (size_t position = nodes_.size(); position-- > 0;) {
      if (!reached[position]) continue;
      detail::Node& node = *order.emplace_back(nodes_[position].get());
      detail::require(!node.released, "backward", "an earlier backward pass has released the op '", node.name,
                      "'. Give that pass {.keep = true}, or run the forward pass again.");
      for (detail::Link& link : node.outputs) {
        link.slot->gradient = {};  // left by a pass that threw
        link.settled = false;
      }
      for (const detail::Link& link : node.inputs) {
        if (link.wanted && link.slot->tape == this) reached[node_of(*link.slot).position] = true;
        if (link.wanted && link.slot->trainable) ++uses[link.slot.get()];
      }
    }
    return order;
  }

  void run(detail::Node& node) {
    const auto has_gradient = [](const detail::Link& link) { return link.slot->gradient.defined(); };
    if (std::none_of(node.outputs.begin(), node.outputs.end(), has_gradient)) return;
    const detail::InLayer in_layer(node.layer);
    const PrecisionScope as_recorded(node.precision);
    Tensors held;
    if (budget_.active()) {
      budget_.reach(node);
      std::vector<detail::Slot*> kept;
      for_kept(node, [&](const detail::Link& link) { kept.push_back(link.slot.get()); });
      held = budget_.restore(kept);
      budget_.look_ahead();
    }
    Backward op(node);
    node.backward(op);
    for (const detail::Link& link : node.outputs) link.slot->gradient = {};
  }

  template <class Visit>
  static void for_kept(const detail::Node& node, const Visit& visit) {
    for (const auto* links : {&node.inputs, &node.outputs}) {
      for (const detail::Link& link : *links) {
        if (link.hold) visit(link);
      }
    }
  }

  static void release(detail::Node& node) {
    node.released = true;
    for (detail::Link& link : node.inputs) link.hold = nullptr;
    for (detail::Link& link : node.outputs) {
      link.hold = nullptr;
      if (link.holders.expired()) link.spilled = nullptr;
    }
  }

  /// Brings back the dropped values that a Variable outside the tape can still ask for.
  void refill() {
    if (!dropping_) return;
    std::unordered_map<const detail::Slot*, int64_t> holds;
    for (const auto& node : nodes_) for_kept(*node, [&](const detail::Link& link) { ++holds[link.slot.get()]; });
    std::vector<detail::Slot*> wanted;
    for (const auto& node : nodes_) {
      for (const detail::Link& link : node->outputs) {
        if (link.holders.use_count() > holds[link.slot.get()]) wanted.push_back(link.slot.get());
      }
    }
    budget_.restore(wanted);
    budget_.settle(wanted);
  }

  static inline thread_local std::vector<Tape*> scopes;  // oldest first; null for a NoRecord
  detail::Nodes nodes_;
  detail::Budget budget_;
  bool dropping_ = budget_.active();
};

/// While it lives, this thread records nothing.
class NoRecord {
 public:
  NoRecord() { Tape::scopes.push_back(nullptr); }
  ~NoRecord() { Tape::scopes.erase(std::find(Tape::scopes.rbegin(), Tape::scopes.rend(), nullptr).base() - 1); }
  NoRecord(const NoRecord&) = delete;
  NoRecord& operator=(const NoRecord&) = delete;
};

/// Runs an op, and records it if a tape tracks one of its inputs.
///
/// `forward(const Tensors&)` returns a Tensor, which `record` returns as a Variable, or Tensors, which it returns as a
/// vector. It may run again later, so it must have no side effects. `backward(Backward&)` adds the inputs' gradients,
/// and reads tensors only through its argument.
template <class Forward, class Rule>
auto record(std::string_view name, const std::vector<Variable>& inputs, Keep keep, Forward forward, Rule backward) {
  constexpr bool one_output = std::is_same_v<std::invoke_result_t<Forward, const Tensors&>, Tensor>;
  auto compute = [forward = std::move(forward)](const Tensors& in) { return Tensors{forward(in)}; };
  const Tensors in = Tape::values_of(inputs);
  const double flops_before = detail::flops_so_far;
  Tensors values = compute(in);
  std::vector<Variable> results;
  if (std::any_of(inputs.begin(), inputs.end(), Tape::tracks)) {
    auto node = std::make_unique<detail::Node>();
    node->name = name;
    node->layer = detail::InLayer::current();
    node->work = detail::work_of(detail::flops_so_far - flops_before, in, values);
    node->forward = std::move(compute);
    node->backward = std::move(backward);
    results = Tape::current()->append(std::move(node), inputs, keep, std::move(values));
  } else {
    results.assign(values.begin(), values.end());
  }
  if constexpr (one_output) {
    return results[0];
  } else {
    return results;
  }
}

}  // namespace spool

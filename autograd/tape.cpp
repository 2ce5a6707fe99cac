// Recording, and the backward pass. The calls of `budget_` change no result, and a first reading may pass over them.
#include <spool/autograd/tape.hpp>

#include <spool/autograd/engine/budget.hpp>
#include <utility>

namespace spool {

using detail::Link;
using detail::Node;
using detail::require;
using detail::Slot;

namespace {

// Oldest first, with null for a NoRecord. It exists only while it has any, since a static tape outlives thread-local
// objects.
thread_local std::vector<Tape*>* scopes = nullptr;

void enter(Tape* scope) {
  if (scopes == nullptr) scopes = new std::vector<Tape*>;
  scopes->push_back(scope);
}

/// Scopes need not end in the reverse of their order.
void leave(const Tape* scope) {
  if (scopes == nullptr) return;
  const auto found = std::find(scopes->rbegin(), scopes->rend(), scope);
  if (found != scopes->rend()) scopes->erase(found.base() - 1);
  if (scopes->empty()) delete std::exchange(scopes, nullptr);
}

/// Lets go of what an op's backward rule would read.
void release(Node& node) {
  node.released = true;
  for (Link& link : node.inputs) link.hold = nullptr;
  for (Link& link : node.outputs) link.hold = nullptr;
}

}  // namespace

NoRecord::NoRecord() { enter(nullptr); }
NoRecord::~NoRecord() { leave(nullptr); }

Tape::Tape(const TapeOptions& options) : budget_(detail::make_budget(*this, options)) { enter(this); }

Tape::~Tape() {
  leave(this);
  for (const auto& node : nodes_) release(*node);
  budget_->end();
  for (const auto& node : nodes_) {
    for (const Link& link : node->outputs) link.slot->become_constant();  // some are still in use
  }
}

const detail::Nodes& detail::nodes_of(const Tape& tape) { return tape.nodes_; }

Tape* Tape::current() { return scopes == nullptr ? nullptr : scopes->back(); }

bool Tape::tracks(const Variable& variable) {
  const Slot* slot = variable.slot_.get();
  return current() != nullptr && slot != nullptr && (slot->trainable || slot->tape == current());
}

/// Links an op to its inputs, and gives each of its values a slot.
std::vector<Variable> Tape::append(std::unique_ptr<Node> node, const std::vector<Variable>& inputs, Keep keep,
                                   Tensors values) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Link& link = node->inputs.emplace_back();
    if (!inputs[i].defined()) continue;
    const Slot& slot = inputs[i].slot();
    // What this tape cannot compute again, it holds on to.
    link.slot = slot.tape == this ? node_of(slot).outputs[slot.output].slot : inputs[i].slot_;
    link.kept = keep.has_input(i);
    if (link.kept) link.hold = inputs[i].slot_;
    link.version = slot.version();
  }
  std::vector<Variable> results(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    Link& link = node->outputs.emplace_back();
    link.version = values[i].version();
    link.slot = Variable(std::move(values[i])).slot_;
    link.slot->tape = this;
    link.slot->budget = budget_.get();
    link.slot->producer = node.get();
    link.slot->output = static_cast<int>(i);
    // Variables share a count of their own: the last one to go takes the value along, and leaves the slot.
    results[i].slot_ = {link.slot.get(),
                        [slot = link.slot](Slot*) mutable { std::exchange(slot, {})->replace({}, 0); }};
    link.holders = results[i].slot_;
    link.kept = keep.has_output(i);
    if (link.kept) link.hold = results[i].slot_;
  }
  node->position = nodes_.size();
  budget_->after_recording(*nodes_.emplace_back(std::move(node)));
  return results;
}

void Tape::backward(const Variable& loss, const BackwardOptions& options) {
  Slot& root = loss.slot();
  require(root.shape.elements() == 1, "backward", "the loss is ", root.shape,
          ", not a single number. Take its sum or mean first.");
  require(root.tape == this, "backward",
          "this tape did not record the loss. Create the tape before the forward pass, and let the loss "
          "depend on a trainable parameter.");
  Uses uses;
  const std::vector<Node*> order = plan(root, options, uses);
  if (order.empty()) return;
  budget_->before_backward(order);
  root.gradient = Tensor::full(root.shape, 1, loss.value().device()).to(root.dtype);
  for (Node* node : order) {
    run(*node);
    if (!options.keep) release(*node);
    budget_->after_rule(*node);
    for (const Link& link : node->inputs) {
      if (options.on_complete && link.wanted && link.slot->trainable && --uses[link.slot.get()] == 0)
        options.on_complete(Parameter(link.slot));
    }
  }
  budget_->after_backward();
}

/// The ops between the loss and the wanted parameters, last first. Counts how many of them use each parameter.
std::vector<Node*> Tape::plan(const Slot& root, const BackwardOptions& options, Uses& uses) {
  for (const Parameter& parameter : options.only.value_or(Parameters())) uses[parameter.slot_.get()] = 0;
  std::vector<bool> leads(nodes_.size());  // to a wanted parameter
  for (const auto& node : nodes_) {
    for (Link& link : node->inputs) {
      const Slot* slot = link.slot.get();
      link.wanted = slot != nullptr && (slot->tape == this ? leads[node_of(*slot).position]
                                                           : slot->trainable && (!options.only || uses.contains(slot)));
      if (link.wanted) leads[node->position] = true;
    }
  }

  std::vector<bool> reached(nodes_.size());  // from the loss
  reached[node_of(root).position] = leads[node_of(root).position];
  std::vector<Node*> order;
  for (size_t position = nodes_.size(); position-- > 0;) {
    if (!reached[position]) continue;
    Node& node = *order.emplace_back(nodes_[position].get());
    require(!node.released, "backward", "an earlier backward pass has released the op '", node.name,
            "'. Give that pass {.keep = true}, or run the forward pass again.");
    for (const Link& link : node.outputs) link.slot->gradient = {};  // left by a pass that threw
    for (const Link& link : node.inputs) {
      if (link.wanted && link.slot->tape == this) reached[node_of(*link.slot).position] = true;
      if (link.wanted && link.slot->trainable) ++uses[link.slot.get()];
    }
  }
  return order;
}

/// One backward rule, in the layer and the precision of its forward pass.
void Tape::run(Node& node) {
  const auto has_gradient = [](const Link& link) { return link.slot->gradient.defined(); };
  if (std::none_of(node.outputs.begin(), node.outputs.end(), has_gradient)) return;
  const InLayer in_layer(node.layer);
  const PrecisionScope as_recorded(node.precision);
  const Tensors held = budget_->before_rule(node);
  std::vector<std::pair<Tensor, int64_t>> shared;  // an addition gives one gradient to both of its inputs
  for (const Link& link : node.outputs) {
    const Tensor& gradient = link.slot->gradient;
    if (gradient.defined() && !gradient.unique()) shared.emplace_back(gradient, gradient.version());
  }
  Backward op(node);
  node.backward(op);
  for (const auto& [gradient, version] : shared) {
    require(gradient.version() == version, node.name,
            "the backward rule changed its gradient in place, but others share it. Write `g * 3`, not `g *= 3`.");
  }
  for (const Link& link : node.outputs) link.slot->gradient = {};
}

void Tape::drop(const Variable& variable) {
  require(variable.slot().tape == this, "drop", "this tape did not record the variable, so cannot replay it.");
  budget_->drop(variable.slot());
}

const TapeStatistics& Tape::statistics() const { return budget_->statistics(); }

}  // namespace spool

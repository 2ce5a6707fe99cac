// One recorded op: how to compute it again, how to differentiate it, and the tensors that this takes.
#pragma once

#include <functional>
#include <spool/autograd/variable.hpp>
#include <spool/core/memory_guard.hpp>
#include <utility>

namespace spool {

/// The values of an op's inputs, or of its outputs. An input that was left out is an undefined tensor.
using Tensors = std::vector<Tensor>;

/// Which tensors an op's backward rule reads. The tape keeps those, and lets the others go at their last use.
struct Keep {
  uint64_t input_bits = 0, output_bits = 0;  // the last bit also stands for all later positions

  static const Keep nothing, inputs, outputs;
  static constexpr uint64_t bit(size_t position) { return uint64_t{1} << (position < 63 ? position : 63); }
  static constexpr Keep input(size_t position, bool needed = true) { return {needed ? bit(position) : 0, 0}; }
  static constexpr Keep output(size_t position, bool needed = true) { return {0, needed ? bit(position) : 0}; }
  constexpr Keep operator|(Keep other) const {
    return {input_bits | other.input_bits, output_bits | other.output_bits};
  }
};
inline constexpr Keep Keep::nothing{}, Keep::inputs{~uint64_t{0}, 0}, Keep::outputs{0, ~uint64_t{0}};

/// What a tape has done so far. Work is an estimate of time, from arithmetic and bytes.
struct TapeStatistics {
  int64_t replays = 0, spills = 0, prefetches = 0;
  double recorded_work = 0, replayed_work = 0;
};

class Backward;

namespace detail {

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

}  // namespace detail

/// What a backward rule sees of its op.
class Backward {
 public:
  explicit Backward(detail::Node& node) : node_(node) {}

  /// The values that the op asked to keep.
  Tensor input(size_t i) const { return kept(node_.inputs.at(i), "input", i); }
  Tensor output(size_t i = 0) const { return kept(node_.outputs.at(i), "output", i); }
  /// The shape and the dtype of input i, kept or not.
  const Shape& shape(size_t i) const { return node_.inputs.at(i).slot->shape; }
  DType dtype(size_t i) const { return node_.inputs.at(i).slot->dtype; }

  /// The gradient of output i. With several outputs, it is undefined for one that the loss does not depend on.
  const Tensor& gradient(size_t i = 0) const { return node_.outputs.at(i).slot->gradient; }
  /// The same, handed over, so that a function may reuse its memory.
  Tensor take_gradient(size_t i = 0) { return std::exchange(node_.outputs.at(i).slot->gradient, {}); }

  /// Whether input i needs a gradient.
  bool wanted(size_t i) const { return node_.inputs.at(i).wanted; }
  /// Adds to the gradient of input i, if that is wanted. It takes the input's dtype.
  void add(size_t i, Tensor gradient) {
    if (!wanted(i)) return;
    detail::require(gradient.defined() && gradient.shape() == shape(i), node_.name,
                    "the backward rule gave a gradient ", gradient.shape(), " for input ", i, ", which is ", shape(i),
                    ".");
    node_.inputs[i].slot->add_gradient(std::move(gradient));
  }
  /// Hands over the gradient that input i has so far, if any, for a kernel that adds in place. `add` the result.
  Tensor take_sum(size_t i) { return std::exchange(node_.inputs.at(i).slot->gradient, {}); }

 private:
  Tensor kept(const detail::Link& link, const char* kind, size_t i) const {
    detail::require(link.kept || !link.slot, node_.name, "the backward rule reads ", kind, " ", i,
                    ", which the op did not ask to keep. Pass Keep::", kind, "s to record.");
    node_.require_unchanged(link);
    return link.slot ? link.slot->read() : Tensor();
  }

  detail::Node& node_;
};

}  // namespace spool

// How an op is written: `record` runs its forward part, and gives the tape its backward rule.
#pragma once

#include <spool/autograd/op.hpp>
#include <spool/autograd/tape.hpp>

namespace spool {

/// Which tensors an op's backward rule reads. The tape keeps those, and lets the others go at their last use.
struct Keep {
  static const Keep nothing, inputs, outputs;
  static constexpr Keep input(size_t position, bool needed = true) { return {needed ? bit(position) : 0, 0}; }
  static constexpr Keep output(size_t position, bool needed = true) { return {0, needed ? bit(position) : 0}; }
  constexpr Keep operator|(Keep other) const { return {inputs_ | other.inputs_, outputs_ | other.outputs_}; }

  constexpr bool has_input(size_t position) const { return (inputs_ & bit(position)) != 0; }
  constexpr bool has_output(size_t position) const { return (outputs_ & bit(position)) != 0; }

 private:
  constexpr Keep(uint64_t input_bits, uint64_t output_bits) : inputs_(input_bits), outputs_(output_bits) {}
  /// The last also stands for all later positions.
  static constexpr uint64_t bit(size_t position) { return uint64_t{1} << (position < 63 ? position : 63); }

  uint64_t inputs_, outputs_;
};
inline constexpr Keep Keep::nothing{0, 0}, Keep::inputs{~uint64_t{0}, 0}, Keep::outputs{0, ~uint64_t{0}};

/// What a backward rule sees of its op.
class Backward {
 public:
  /// The values that the op asked to keep.
  Tensor input(size_t i) const;
  Tensor output(size_t i = 0) const;
  /// The shape and the dtype of input i, kept or not.
  const Shape& shape(size_t i) const;
  DType dtype(size_t i) const;

  /// The gradient of output i. With several outputs, it is undefined for one that the loss does not depend on.
  const Tensor& gradient(size_t i = 0) const;
  /// The same, handed over, so that `take_gradient() * x` may reuse its memory. Other ops may share it: write to it
  /// only if it is `unique()`.
  Tensor take_gradient(size_t i = 0);

  /// Whether input i needs a gradient.
  bool wanted(size_t i) const;
  /// Adds to the gradient of input i, if that is wanted. It takes the input's dtype.
  void add(size_t i, Tensor gradient);
  /// Hands over the gradient that input i has so far, if any, for a kernel that adds in place. `add` the result.
  Tensor take_sum(size_t i);

 private:
  friend class Tape;
  explicit Backward(detail::Node& node) : node_(node) {}

  detail::Node& node_;
};

/// Runs an op, and records it if a tape tracks one of its inputs.
///
/// `forward` gets the inputs' values, with an undefined tensor for one that was left out. It may run again later, so it
/// must have no side effects. `backward` adds the inputs' gradients, and reads tensors only through its argument.
Variable record(Op op, const std::vector<Variable>& inputs, Keep keep, std::function<Tensor(const Tensors&)> forward,
                std::function<void(Backward&)> backward);

/// The same for an op with several outputs.
std::vector<Variable> record_outputs(Op op, const std::vector<Variable>& inputs, Keep keep,
                                     std::function<Tensors(const Tensors&)> forward,
                                     std::function<void(Backward&)> backward);

}  // namespace spool

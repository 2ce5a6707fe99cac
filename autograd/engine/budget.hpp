// Private: what a tape tells its memory budget, and asks of it. budget.cpp decides which values stay.
#pragma once

#include <spool/autograd/engine/node.hpp>

namespace spool::detail {

/// Every tape has one. Without a limit, it only brings back what `Tape::drop` has dropped.
class Budget {
 public:
  virtual ~Budget() = default;

  virtual void after_recording(const Node& node) = 0;
  /// A backward pass is about to go through these ops.
  virtual void before_backward(const std::vector<Node*>& order) = 0;
  /// What the op's backward rule reads stays at hand as long as the result lives.
  virtual Tensors before_rule(const Node& node) = 0;
  virtual void after_rule(const Node& node) = 0;
  virtual void after_backward() = 0;
  /// The tape ends, and has released all its ops.
  virtual void end() noexcept = 0;

  virtual bool has_limit() const = 0;
  virtual void drop(Slot& slot) = 0;
  /// The values of these slots, computed again where need be. Null slots give undefined tensors.
  virtual Tensors restore(const std::vector<Slot*>& wanted) = 0;
  virtual const TapeStatistics& statistics() const = 0;
};

std::unique_ptr<Budget> make_budget(const Tape& tape, const TapeOptions& options);

/// The values of an op's inputs. Under a budget they come back together, so that none pushes another out.
inline Tensors read_together(const std::vector<Slot*>& slots, Budget* budget) {
  if (budget != nullptr && budget->has_limit()) return budget->restore(slots);
  Tensors values(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) values[i] = slots[i] != nullptr ? slots[i]->read() : Tensor();
  return values;
}

}  // namespace spool::detail

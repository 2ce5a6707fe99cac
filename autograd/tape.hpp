// The tape: it records ops while it lives, owns what their backward rules need, and runs those in reverse.
#pragma once

#include <spool/autograd/tape_options.hpp>
#include <spool/autograd/variable.hpp>

namespace spool {

class Tape;

namespace detail {
using Nodes = std::vector<std::unique_ptr<Node>>;
/// The ops that a tape has recorded, first to last.
const Nodes& nodes_of(const Tape& tape);
}  // namespace detail

struct BackwardOptions {
  /// Only these parameters get gradients, and only the ops that lead to them run.
  std::optional<Parameters> only = {};
  /// Keep the saved tensors, for another backward pass through the same ops.
  bool keep = false;
  /// Called for each parameter as soon as its gradient is complete. Tell which by `same_as`, not by its name.
  std::function<void(const Parameter&)> on_complete = {};
};

/// While a Tape lives, it records this thread's ops that depend on a trainable parameter. What another tape has
/// recorded is a constant to it. It must end on the thread that made it.
class Tape {
 public:
  [[nodiscard]] explicit Tape(const TapeOptions& options = {});
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// The newest of this thread's tapes, unless a NoRecord is newer.
  static Tape* current();
  /// Whether an op on `variable` would be recorded.
  static bool tracks(const Variable& variable);

  /// Adds the gradient of the scalar `loss` to each parameter that it depends on.
  void backward(const Variable& loss, const BackwardOptions& options = {});

  /// Frees the value of a recorded variable. Its op is replayed when the value is next needed.
  void drop(const Variable& variable);
  const TapeStatistics& statistics() const;

 private:
  friend std::vector<Variable> record_outputs(Op, const std::vector<Variable>&, Keep,
                                              std::function<Tensors(const Tensors&)>, std::function<void(Backward&)>);
  friend const detail::Nodes& detail::nodes_of(const Tape& tape);
  using Uses = std::map<const detail::Slot*, int>;

  std::vector<Variable> append(std::unique_ptr<detail::Node> node, const std::vector<Variable>& inputs, Keep keep,
                               Tensors values);
  std::vector<detail::Node*> plan(const detail::Slot& root, const BackwardOptions& options, Uses& uses);
  void run(detail::Node& node);

  detail::Nodes nodes_;
  std::unique_ptr<detail::Budget> budget_;
};

/// While it lives, this thread records nothing.
class NoRecord {
 public:
  [[nodiscard]] NoRecord();
  ~NoRecord();
  NoRecord(const NoRecord&) = delete;
  NoRecord& operator=(const NoRecord&) = delete;
};

}  // namespace spool

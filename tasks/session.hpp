// Session: a task's network on a device, and the pieces from which `fit` and `evaluate` are made. A benchmark or a loop
// of your own can use them too.
#pragma once

#include <set>
#include <spool/autograd/tape_options.hpp>
#include <spool/optim/optimizer.hpp>
#include <spool/tasks/fit.hpp>

namespace spool::tasks {

/// In bytes: on the CPU the process's resident memory, on a GPU the device's.
struct MemoryNeed {
  int64_t tensors;    // of a training step with no budget
  int64_t all;        // those, and all else
  int64_t least_all;  // the smallest `memory_budget`
};

class Session {
 public:
  Session(Task given, FitOptions choices);

  const Task task;
  const bool tunes;  // by the task's `tuning`
  const Recipe recipe;
  const FitOptions options;  // with that filled in
  const Workers& workers;

  int64_t batch_size() const { return *options.batch_size; }
  /// What one worker loads for a step.
  int64_t step_size() const { return batch_size() * options.accumulate; }

  /// Makes the network on its device, from the seed or the task's weights. First it rehearses a step with up to so
  /// many samples on `meta`, and throws OutOfMemory if that cannot be made to fit.
  void prepare(bool training, int64_t samples);
  /// The same on any device, with no check. On `meta` it has no weights.
  void build(Device device);
  const std::shared_ptr<nn::Module>& network() const { return network_; }
  /// What `prepare` has found that the steps' tapes must keep to.
  const TapeOptions& tape_options() const { return tape_options_; }
  MemoryNeed memory_need();
  /// On `meta`.
  data::Batch example(int64_t size, bool largest = false) const;

  std::unique_ptr<optim::Optimizer> make_optimizer() const;
  training::Objective objective() const;
  /// Those that concern a single step.
  training::TrainerOptions step_options() const;
  /// This worker's share of the training data, shuffled.
  data::Loader training_loader(bool drop_last = false);
  /// For a pass over batches of this size, which shows its progress as `work`.
  Scoring scoring(const char* work, int64_t size);
  Evaluation score(const HeldOut& split);

  /// Throws the error, or if the task skips bad files, counts it.
  void skip(const data::BadSample& bad);
  /// By all workers.
  int64_t skipped() const;
  void note(const std::string& line) const;

 private:
  void freeze() const;
  data::LoaderOptions loader_options(int64_t size);

  std::shared_ptr<nn::Module> network_;
  TapeOptions tape_options_;
  std::set<std::string> skipped_;
};

}  // namespace spool::tasks

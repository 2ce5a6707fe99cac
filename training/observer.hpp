// Observer: what a Trainer tells as it goes. Validation, metrics, checkpoints and the progress bar are observers too.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace spool::training {

/// How a network does on validation data.
struct Scores {
  int64_t samples = 0;
  double loss = 0;
  /// Such as {"accuracy", 0.93}. The best weights are those with the highest first one, and then the lowest loss.
  std::vector<std::pair<std::string, double>> others = {};
};

/// "loss 0.4321  accuracy 85.20%".
std::string to_string(const Scores& scores);

struct Plan {
  int64_t steps_taken;    // before a resumed run was stopped; else 0
  int64_t steps, epochs;  // of the whole run; 0 while only a last layer is fitted, before any steps
  bool resumed;
  int worker;  // this one's rank
  int64_t parameters = 0;
};

/// Samples and losses are those of all workers together.
struct Step {
  int64_t number, epoch;  // each from 1
  int64_t samples;
  double seconds, loss, learning_rate;
  std::optional<double> accuracy = {};  // if the objective has one
};

struct Epoch {
  int64_t number, samples;
  double seconds, loss;
  std::optional<Scores> scores;
};

struct Summary {
  int64_t steps;
  bool finished;  // or else it was stopped, and can be resumed
  double loss;    // of the last step
  double seconds, samples_per_second, data_wait_share;
  std::optional<Scores> scores;           // if the final weights were validated
  bool workers_agree;                     // their parameters have the same bits
  std::optional<double> epoch_loss = {};  // the mean of the last epoch that ended
  int64_t best_epoch = 0;                 // that of the best validation; 0 if there is none, or the start was best
  bool out_of_patience = false;
};

/// Each worker calls its own observers, with the same figures but for times.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_begin(const Plan& /*plan*/) {}
  /// On a GPU this comes once the next step is queued, so that the GPU never waits for it.
  virtual void on_step(const Step& /*step*/) {}
  /// After validation. A run whose steps end within an epoch ends that epoch too.
  virtual void on_epoch(const Epoch& /*epoch*/) {}
  /// All steps so far have been reported, and the network is between two of them.
  virtual void on_checkpoint() {}
  virtual void on_end(const Summary& /*summary*/) {}
  /// A line for the user, such as that a resumed run's learning rate jumps.
  virtual void on_note(const std::string& /*line*/) {}

  /// One more batch of other long work is done, such as "evaluating".
  virtual void on_batch(const char* /*work*/, int64_t /*done*/, int64_t /*batches*/, int64_t /*samples*/) {}

  /// These are asked before each step. If any observer of any worker says yes, all workers do it.
  virtual bool wants_checkpoint() { return false; }
  virtual bool wants_stop() { return false; }
};

/// The loss, the weights or the network's output are NaN or infinite.
struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Long work that may simply be done again, such as validation, throws this to stop the run.
struct Stopped {};

}  // namespace spool::training

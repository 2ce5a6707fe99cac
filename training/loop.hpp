// Private: the state of a Trainer. loop.cpp has the loop itself, and loop_setup.cpp what comes before its first step.
#pragma once

#include <deque>
#include <spool/core/wording.hpp>
#include <spool/training/average.hpp>
#include <spool/training/run_state.hpp>
#include <spool/training/stepper.hpp>
#include <spool/training/stopwatch.hpp>

namespace spool::detail {

using wording::option;

class Loop {
 public:
  Loop(nn::Module& module, optim::Optimizer& descent, data::Loader& batches, training::Objective goal,
       training::TrainerOptions given);

  void add(std::shared_ptr<training::Observer> observer) { observers_.push_back(std::move(observer)); }
  training::Summary run();

  // For the built-in observers.
  nn::Module& network;
  optim::Optimizer& optimizer;
  data::Loader& loader;
  const training::Objective objective;
  const training::TrainerOptions options;
  const Workers& workers;
  training::Stepper stepper;
  RunState state;
  std::optional<Average> average;
  bool resumed = false;
  int64_t saved_step = 0;  // 0 while there is no checkpoint

  Device device() const { return network.parameters()[0].value().device(); }
  double rate_at(int64_t step) const { return schedule_ ? schedule_(step + state.lead) : optimizer.learning_rate(); }
  /// Calls `action` while the network has the weights that are validated and saved: the average if there is one, with
  /// statistics that fit it.
  void with_final_weights(const std::function<void()>& action);
  /// Has the observers save.
  void checkpoint();
  void note(const std::string& line);

 private:
  /// This worker's next batch, and what the workers have agreed on.
  struct Next {
    std::optional<data::Batch> batch;  // none at the end of an epoch
    int64_t samples = 0, terms = 0;    // of all workers
    bool stop = false, checkpoint = false;
  };

  /// A step whose loss has not been read yet.
  struct Queued {
    training::Step step;
    std::function<float()> loss, accuracy;
  };

  void set_up();
  void regroup();
  void make_schedule();
  void keep_to_budget(const data::Batch& batch);
  void begin();

  /// Returns false if it was stopped before the end of the epoch or the run.
  bool train_epoch(int64_t epoch);
  Next agree_on_next();
  void take_step(const Next& next, int64_t epoch);
  void report_steps(size_t left);
  void end_epoch(int64_t epoch);
  bool out_of_patience() const;
  bool measures() const;
  void measure_statistics();
  void checkpoint_if_sound(const data::Batch& batch);
  void checkpoint_on_failure(const std::function<void()>& action);
  training::Summary end(bool finished);

  std::vector<std::shared_ptr<training::Observer>> observers_;
  bool is_set_up_ = false;
  int64_t epochs_, steps_ = 0;  // the run ends at the first of the two
  int64_t first_step_ = 0;      // of this call of `run`
  optim::Schedule schedule_;
  std::deque<Queued> queue_;
  NamedTensors measured_;  // the network's buffers, as measured after this step
  int64_t measured_step_ = -1;
  training::Stopwatch clock_, lap_;
};

}  // namespace spool::detail

// A training run. train.cpp has its loop, run_saving.cpp its checkpoints, and run_report.cpp what it says.
#pragma once

#include <cmath>
#include <deque>
#include <spool/apps/reporter.hpp>
#include <spool/apps/saver.hpp>
#include <spool/apps/stepper.hpp>
#include <spool/apps/tally.hpp>
#include <spool/optim/schedule.hpp>

namespace spool::app {

class Run {
 public:
  /// `folder` is null without --out, and on every worker but the first.
  Run(Task& task, const TapeOptions& options, RunFolder* folder, const Stopwatch& clock, Reporter& reporter);

  /// Trains to the end, or until it is stopped. Returns the exit status.
  int finish();

 private:
  struct Queued {
    std::function<float()> loss;
    int64_t step, samples;
  };

  /// This worker's next batch, and what the workers have agreed on.
  struct Turn {
    std::optional<data::Batch> batch;
    int64_t samples = 0, terms = 0;
    bool stop = false, save = false;
  };

  void plan();
  /// Joins the run's state into a checkpoint, and with --resume loads that on every worker.
  void open_checkpoint(RunFolder* folder);
  /// An epoch now has another number of steps. The schedule keeps its place in the epochs.
  void regroup();
  void introduce() const;
  /// Bad input or a lost server does the run's state no harm, so `action`'s failure need not cost the work.
  void saving_on_failure(const std::function<void()>& action);
  Turn next_turn();
  /// Returns false if it was stopped before the end of the epoch or the run.
  bool train_epoch(int64_t epoch, Progress& progress);
  void add(const Tally& more);
  /// Reads the losses of all but the last `left` steps. In fp16 an overflow only skips its step, unless it goes on.
  void collect(size_t left);
  void record(int64_t epoch);
  void validate(int64_t epoch);
  /// Weights may be finite and still give NaN. They must not replace the last good checkpoint.
  void save_if_sound(const data::Batch& batch);
  void save();
  bool workers_agree() const;
  void report(bool unheard);

  Task& task_;
  const Settings& settings_;
  const Stopwatch& clock_;
  Reporter& reporter_;
  Stepper stepper_;
  data::Loader loader_;
  const bool saving_ = !settings_.out.empty();
  const int64_t epochs_ = settings_.epochs.value_or(settings_.steps ? INT64_MAX : 1);
  int64_t steps_ = 0, record_every_ = 1;
  optim::Schedule schedule_;

  // What a checkpoint holds.
  Bookmark bookmark_{loader_};
  int64_t step_ = 0, validated_ = 0, overflows_ = 0;
  int64_t workers_ = team().count(), accumulate_ = settings_.accumulate;
  int64_t lead_ = 0;  // of the batches that have passed, at their present size, over the steps
  double loss_ = NAN, next_rate_ = 0;
  Tally run_, epoch_, recent_;
  Scores scores_;

  int64_t first_step_ = 0, saved_step_ = 0;
  bool resumed_ = false, finished_ = false;
  std::deque<Queued> queue_;
  Stopwatch lap_;
  MachineLoad load_;
  std::optional<Saver> saver_;
};

}  // namespace spool::app

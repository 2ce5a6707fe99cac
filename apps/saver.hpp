// What a run writes into its folder, and how it goes on from there.
#pragma once

#include <spool/apps/metrics.hpp>
#include <spool/apps/task.hpp>
#include <spool/core/io/checkpoint.hpp>

namespace spool::app {

class Saver {
 public:
  /// With --resume, loads the folder's checkpoint, if it has one, into the network and `parts`.
  Saver(RunFolder& folder, const Task& task, std::vector<Checkpoint::Part> parts);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  bool resumed() const { return resumed_; }
  /// Whether the interval between checkpoints has passed.
  bool due(int64_t step, int64_t saved_step) const;
  /// Unless the folder's config file is the user's own. It names what a resumed run has changed.
  void save_config() const;
  /// The checkpoint, the weights and the metrics.
  void save();

  void add_figures(int64_t step, const Json& figures) { metrics_->add(step, figures); }
  /// Records validation scores, and keeps the weights if these are the best so far.
  void add_scores(int64_t step, int64_t epoch, const Json& scores);

 private:
  Checkpoint make_checkpoint(std::vector<Checkpoint::Part> parts);

  RunFolder& folder_;
  const Task& task_;
  int64_t records_ = 0, validation_size_ = 0;
  double best_score_ = -1, best_loss_ = 0;
  Checkpoint checkpoint_;
  bool resumed_ = false;
  std::optional<Metrics> metrics_;
  Stopwatch unsaved_;
};

}  // namespace spool::app

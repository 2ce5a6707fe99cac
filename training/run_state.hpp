// Private: what a checkpoint holds beside the network, the optimizer and the random generator. The parts' names are
// those of checkpoint format 1.
#pragma once

#include <cmath>
#include <spool/training/options.hpp>

namespace spool::detail {

/// Sums over some steps.
struct Tally {
  double loss = 0, counted = 0;  // the loss of each sample, and the samples whose loss is finite
  double samples = 0, seconds = 0, waited = 0;
  double right = 0;  // samples; NaN if the objective has no accuracy

  double mean_loss() const { return loss / counted; }
  double samples_per_second() const { return samples / seconds; }
  double data_wait_share() const { return waited / seconds; }

  NamedTensors state() const;
  void load_state(const NamedTensors& state);
};

/// Puts a loader at the start of its first epoch.
void start_over(data::Loader& loader);

/// The loader's position after the last whole step. A batch that failed has moved the loader itself further.
struct Bookmark {
  data::Loader& loader;
  NamedTensors position = loader.state();

  NamedTensors state() const { return position; }
  void load_state(const NamedTensors& state) { loader.load_state(position = state); }
};

/// The last validation's.
struct LastScores {
  std::optional<training::Scores> scores;
  std::string digest = {};  // of its data, if that is known
  int64_t epoch = 0;        // the last that ended
  double epoch_loss = NAN;
  int64_t best_epoch = 0, best_step = 0;  // 0 before the first; the epoch is -1 if it is not known

  NamedTensors state() const;
  void load_state(const NamedTensors& state);
};

struct RunState {
  Bookmark loader;
  int64_t workers, accumulate;  // as they were when the last step was taken

  int64_t step = 0;  // the steps taken
  /// A resumed run may have batches of another size. Its place in the schedule is then step + lead: the number of such
  /// batches in the data that has passed.
  int64_t lead = 0;
  int64_t validated = 0;  // the step after which an epoch last ended
  int64_t overflows = 0;  // the latest losses, in a row, that were not finite
  double loss = NAN;      // the latest that was
  double next_rate = 0;
  Tally run = {}, epoch = {}, recent = {};  // the last since the metrics' latest record

  LastScores last = {};
  int64_t validation_size = 0;
  double best_score = -INFINITY, best_loss = INFINITY;
  int64_t records = 0;  // in the metrics

  void add(const Tally& more);
  /// Takes the last scores, of the epoch of this number, as the best if they are.
  void consider_best(int64_t number);
  void forget_best();
  std::vector<Checkpoint::Part> parts();
};

}  // namespace spool::detail

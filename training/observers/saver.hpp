// Private: the observer that keeps a run's folder. It resumes from the checkpoint there, and writes the next ones, the
// weights and the best weights. Every worker has one; the first worker's does the reading and writing.
#pragma once

#include <spool/training/loop.hpp>
#include <spool/training/observers/metrics.hpp>

namespace spool::detail {

class Saver : public training::Observer {
 public:
  /// Takes the folder over. With `resume`, every worker gets the state of its checkpoint, if it has one.
  explicit Saver(Loop& loop);

  /// The observer that adds the training's figures to the metrics. It must come before validation.
  std::shared_ptr<training::Observer> recorder();

  bool wants_checkpoint() override;
  void on_checkpoint() override;
  /// Records the scores, and keeps the weights if these are the best so far.
  void on_epoch(const training::Epoch& epoch) override;
  void on_end(const training::Summary& summary) override;

 private:
  std::vector<Checkpoint::Part> parts() const;
  Checkpoint::Facts facts() const;
  /// Returns whether it resumed.
  bool open();
  void follow_validation();
  void save_weights(const char* name) const;

  Loop& loop_;
  std::shared_ptr<training::RunFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Metrics> metrics_;
  training::Stopwatch unsaved_;
};

}  // namespace spool::detail

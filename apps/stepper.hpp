// One training step, as `train`, `bench` and `info` all take it.
#pragma once

#include <spool/apps/task.hpp>
#include <spool/core/cuda_graph.hpp>
#include <spool/optim/averager.hpp>
#include <spool/optim/loss_scaler.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::app {

class Stepper {
 public:
  /// The task's network must be built.
  Stepper(Task& task, TapeOptions options);

  /// Forward, loss, backward and update, in pieces of --batch-size. `terms` is the sum of `Task::terms` over the
  /// workers; this one's batch may be undefined. Returns the loss over all of them, without waiting for a GPU.
  Tensor step(const data::Batch& batch, double learning_rate, int64_t terms);
  /// From now on, the workers' steps are their own.
  void go_alone() { alone_ = true; }

  /// Whether the next step's loss will be finite. It changes nothing but the random generator.
  bool is_sound(const data::Batch& batch);

  optim::Optimizer& optimizer() { return *optimizer_; }
  /// There is one in fp16 alone: bfloat16 has the range of float32.
  std::optional<optim::LossScaler>& scaler() { return scaler_; }
  CudaGraph& graph() { return graph_; }
  /// Of the last step.
  const TapeStatistics& statistics() const { return statistics_; }

 private:
  int64_t pieces_in(const data::Batch& batch) const;
  Tensor plain_step(const data::Batch& batch, int64_t terms);

  Task& task_;
  TapeOptions options_;
  TapeStatistics statistics_;
  Parameters parameters_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::optional<optim::LossScaler> scaler_;
  optim::Averager averager_;
  CudaGraph graph_;
  int64_t steps_ = 0;  // by the graph
  bool alone_ = false;
};

}  // namespace spool::app

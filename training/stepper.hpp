// Stepper: one training step. A Trainer takes its steps by it, and so can a benchmark or a loop of your own.
#pragma once

#include <spool/autograd/tape_options.hpp>
#include <spool/core/cuda_graph.hpp>
#include <spool/optim/averager.hpp>
#include <spool/optim/loss_scaler.hpp>
#include <spool/optim/optimizer.hpp>
#include <spool/training/options.hpp>

namespace spool::training {

class Stepper {
 public:
  /// It heeds the options from `accumulate` to `gradient_dtype`, but for the memory budget. `batch_size` is that of
  /// this worker's full batches. Every worker gets the first one's weights.
  Stepper(nn::Module& network, optim::Optimizer& optimizer, Objective objective, int64_t batch_size,
          const TrainerOptions& options = {});

  /// Forward, loss, backward and update. `terms` is the sum of the objective's over all workers; this one's batch may
  /// be undefined. Returns the loss over all of them, without waiting for a GPU.
  Tensor step(const data::Batch& batch, int64_t terms);

  /// Whether the next step's loss will be finite. It changes nothing but the random generator.
  bool is_sound(const data::Batch& batch);

  void set_tape_options(TapeOptions options) { tape_options_ = std::move(options); }

  /// There is one in fp16 alone: bfloat16 has the range of float32.
  std::optional<optim::LossScaler> scaler;
  CudaGraph graph;
  /// Of the last step's tape.
  TapeStatistics statistics;
  /// Of the last step, over all workers, if the objective has one.
  Tensor accuracy;

 private:
  int64_t pieces_in(const data::Batch& batch) const;
  Tensor plain_step(const data::Batch& batch, int64_t terms);

  nn::Module& network_;
  optim::Optimizer& optimizer_;
  Objective objective_;
  const Workers& workers_;
  Parameters parameters_ = network_.parameters();
  optim::Averager averager_;
  int64_t piece_size_;
  std::optional<float> clip_norm_;
  Precision precision_;
  bool replay_;
  TapeOptions tape_options_;
};

}  // namespace spool::training

namespace spool::detail {
/// Those of the options, or else the only one.
const Workers& workers_of(const training::TrainerOptions& options);
}  // namespace spool::detail

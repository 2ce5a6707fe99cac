// One training step, as `train`, `bench` and `info` all take it, and the memory that it needs.
#pragma once

#include <spool/apps/task.hpp>
#include <spool/optim/loss_scaler.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::app {

class Stepper {
 public:
  /// The task's network must be built.
  explicit Stepper(Task& task);

  /// Forward, loss, backward and update. Returns the loss, without waiting for a GPU.
  Tensor step(const data::Batch& batch, double learning_rate);

  /// There is one in fp16 alone: bfloat16 has the range of float32.
  const std::optional<optim::LossScaler>& scaler() const { return scaler_; }

 private:
  Task& task_;
  Parameters parameters_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::optional<optim::LossScaler> scaler_;
};

/// The most bytes of tensors that training, or else inference, has at once, from steps on the meta device.
int64_t needed_memory(Task& task, int64_t batch_size, bool training);

/// Builds the network on its device, after checking that batches of up to `samples` fit in the memory that is free.
void build_if_it_fits(Task& task, int64_t samples, bool training);

}  // namespace spool::app

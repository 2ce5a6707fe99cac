// Data-parallel training: every worker takes its own batch, and all step by the mean of their gradients.
#pragma once

#include <spool/autograd/tape.hpp>
#include <spool/core/workers.hpp>
#include <spool/nn/module.hpp>

namespace spool::optim {

struct AveragerOptions {
  /// What the gradients travel as. bfloat16 halves the bytes, and keeps 8 bits of each number.
  DType dtype = DType::float32;
};

/// Gradients travel in buckets, last layers first, while backward still works on the earlier ones. A parameter that a
/// worker has not used counts as having a gradient of zero there. With one worker, nothing is added to a step.
class Averager {
 public:
  /// Gives every worker the state of worker 0's module. Freeze what is to be frozen first.
  Averager(const Workers& workers, nn::Module& module, AveragerOptions options = {});

  /// In place of `tape.backward(loss)`. It averages what earlier passes have left in the gradients, too.
  void backward(Tape& tape, const Variable& loss);

  /// Averages the gradients as they are, for a worker that has no backward pass to take.
  void average();

 private:
  struct Bucket {
    Parameters parameters;
    size_t complete = 0;
    std::function<Tensor()> sum;
  };

  /// Buckets leave in one order on every worker, whatever the order of its gradients.
  void complete(const Parameter& parameter);

  void send();

  const Workers& workers_;
  AveragerOptions options_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
};

}  // namespace spool::optim

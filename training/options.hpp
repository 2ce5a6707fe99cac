// A Trainer's options, its loss and its validation.
#pragma once

#include <spool/autograd/variable.hpp>
#include <spool/core/io/checkpoint.hpp>
#include <spool/core/workers.hpp>
#include <spool/data/loader.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/training/observer.hpp>
#include <spool/training/run_folder.hpp>

namespace spool::training {

/// A batch's loss, which must be a mean. It is written as a function from the batch to the loss, or as that and
/// `terms`.
struct Objective {
  std::function<Variable(const data::Batch&)> loss;
  /// How many terms the loss is the mean of, such as a translator's tokens. By default, the batch's samples.
  std::function<int64_t(const data::Batch&)> terms;
  /// If it is set, this follows each `loss` of a step, and gives that batch's accuracy for the metrics.
  std::function<Tensor()> accuracy = {};

  template <class Loss>
  requires std::is_invocable_r_v<Variable, Loss&, const data::Batch&> Objective(Loss function,
                                                                                decltype(terms) count = count_samples)
      : loss(std::move(function)), terms(std::move(count)) {}

 private:
  static int64_t count_samples(const data::Batch& batch) { return batch.inputs.shape()[0]; }
};

/// What is done after each epoch, with the network in evaluation mode.
struct Validation {
  Validation() = default;
  /// The objective's mean over the batches of this loader's first epoch.
  Validation(data::Loader& batches) : loader(&batches), samples(batches.samples()) {}
  /// Scores of your own, on `count` samples. Every worker calls the function, and must get the same result.
  Validation(int64_t count, std::function<Scores()> function) : samples(count), score(std::move(function)) {}

  data::Loader* loader = nullptr;
  int64_t samples = 0;
  std::function<Scores()> score;
  /// Any text that tells this data from other data. If a resumed run has another, or other `samples`, it chooses its
  /// best weights anew.
  std::string digest;
  /// Of the weights that a new run starts from, if the folder has those as its best. An epoch must then do better.
  std::optional<Scores> start;
};

struct TrainerOptions {
  /// The run ends at the first of the two. With neither, it takes one epoch.
  std::optional<int64_t> epochs = {}, steps = {};
  /// Gives the learning rates of a run of so many steps. Without it, the optimizer keeps its rate.
  std::function<optim::Schedule(int64_t steps, int64_t steps_per_epoch)> schedule = {};
  double warmup_epochs = 0;  // over which the rate rises to the schedule's
  Validation validation = {};

  /// The run's folder, for its weights, best weights, checkpoint, metrics, TensorBoard events and curves.
  std::string out = {};
  bool resume = false;                           // continue the run in `out`, or start it if there is none
  bool overwrite = false;                        // replace it
  std::optional<int64_t> checkpoint_every = {};  // steps; by default, every ten minutes
  std::optional<int64_t> record_every = {};      // steps between metrics; by default, from the run's length
  std::optional<double> time_limit = {};         // seconds after which `fit` saves and stops
  /// For the weights files, such as `model_metadata(info)`, with which a Classifier can load them.
  std::map<std::string, std::string> metadata = {};
  /// What a resumed run must have in common with the run so far. By default, the batch size, the seed and the samples.
  Checkpoint::Facts facts = {};
  /// More for the checkpoint, such as an observer's count.
  std::vector<Checkpoint::Part> parts = {};
  /// In place of opening `out`: a folder that the first worker has opened already.
  std::shared_ptr<RunFolder> folder = {};

  /// Each of the loader's batches goes through the network in this many pieces, whose gradients add up.
  int64_t accumulate = 1;
  std::optional<float> clip_norm = {};
  /// With fp16, the loss is scaled.
  Precision precision = current_precision();
  /// Replay each step as a CudaGraph, whose rules then hold for the objective.
  bool cuda_graph = false;
  /// The most bytes that the process may take on the network's device. The results do not change.
  std::optional<int64_t> memory_budget = {};
  std::string spill_dir = {};  // a folder where the CPU's activations may wait under that budget

  /// The loader must take this worker's share.
  const Workers* workers = nullptr;
  DType gradient_dtype = DType::float32;  // as they travel between workers

  /// The decay of a moving average of the weights and buffers, such as 0.999. The average is what is validated and
  /// saved, and what the network has after `fit`. The decay starts lower, so that a short run's average is recent.
  std::optional<double> ema = {};
  /// The run ends once this many epochs have brought no better validation.
  std::optional<int64_t> patience = {};
  /// Batch norm's running statistics lag behind the weights. So the weights that are validated and saved get statistics
  /// that are measured anew, on up to 20 training batches. The objective is called for those too.
  bool measures_statistics = true;
};

}  // namespace spool::training

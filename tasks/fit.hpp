// Training and scoring a task: all that `spool train` and `spool eval` do, but for printing.
#pragma once

#include <spool/tasks/task.hpp>
#include <spool/training/observer.hpp>

namespace spool::tasks {

/// What is left empty comes from the task's recipe. The others are as in TrainerOptions.
struct FitOptions {
  std::optional<int64_t> epochs = {}, steps = {}, batch_size = {};
  /// Layers that are not trained, such as "layer1", or "backbone" for all but the last.
  std::vector<std::string> freeze = {};

  std::optional<OptimizerKind> optimizer = {};
  std::optional<double> learning_rate = {}, momentum = {}, weight_decay = {}, epsilon = {};
  bool nesterov = false;
  std::vector<std::string> no_decay = {};  // "norm", "bias" or both
  bool scale_learning_rate = false;        // by the number of workers
  std::optional<ScheduleKind> schedule = {};
  std::vector<double> milestones = {};  // the epochs after which the step schedule multiplies the rate by `gamma`
  double gamma = 0.1;
  std::optional<double> warmup_epochs = {};
  std::optional<float> clip_norm = {};
  std::optional<double> ema = {};
  std::optional<int64_t> patience = {};
  int64_t accumulate = 1;

  std::string out = {};
  bool resume = false, overwrite = false;
  std::optional<int64_t> checkpoint_every = {}, report_every = {};
  std::optional<double> time_limit = {};
  std::shared_ptr<training::RunFolder> folder = {};

  Device device = Device::cpu();
  bool cuda_graph = false;
  /// In bytes, for the whole process. By default there is one only if a batch would not fit in the free memory.
  std::optional<int64_t> memory_budget = {};
  std::string spill_dir = {};
  int loader_threads = 0, prefetch = 2;
  const Workers* workers = nullptr;
  DType gradient_dtype = DType::float32;

  /// They must outlive the call. Without one, nothing is printed.
  std::vector<training::Observer*> observers = {};
  /// Hears once of each bad file that this worker skips.
  std::function<void(const std::string&)> on_skipped = {};
};

struct Fitted {
  /// In evaluation mode. If the run has finished and has a folder, it has the weights that validated best.
  std::shared_ptr<nn::Module> network;
  training::Summary summary;
  std::optional<Evaluation> validation = {};       // the last, if this call has made one
  std::optional<Evaluation> test = {};             // of `network`, if the run has finished
  std::optional<Evaluation> best_validation = {};  // likewise, if it has a report
  std::optional<FittedHead> head = {};             // if this call has fitted one
  int64_t skipped_files = 0;
  std::optional<std::pair<int64_t, float>> skipped_steps_and_loss_scale = {};  // in fp16
};

Fitted fit(const Task& task, const FitOptions& options = {});

/// Scores the weights of a task that was made with a `split`. Of the options, only the batch size and those from
/// `device` on matter.
Evaluation evaluate(const Task& task, const FitOptions& options = {});

}  // namespace spool::tasks

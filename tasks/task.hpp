// A Task is what is learnt and how it is judged: a network, its data, its loss and its scores. `fit` trains any task,
// and `evaluate` scores it. A function that makes one prints nothing.
#pragma once

#include <spool/data/loader.hpp>
#include <spool/data/text.hpp>
#include <spool/inference/hub.hpp>
#include <spool/inference/model_file.hpp>
#include <spool/training/options.hpp>
#include <utility>

namespace spool::tasks {

class Session;
struct Fitted;

/// A weights file or the name of a published model, which is read when it is first needed. Copies share it.
class Weights {
 public:
  Weights() = default;
  Weights(std::string path) : path_(std::move(path)) {}
  Weights(const char* path) : path_(path) {}

  const std::string& path() const { return path_; }
  explicit operator bool() const { return !path_.empty(); }
  const ModelFile& file() const {
    return *file_ ? **file_ : file_->emplace(names_hub_model(path_) ? download_model(path_, on_download) : path_);
  }
  DownloadProgress on_download = {};
  /// Hands the tensors over.
  NamedTensors take() const { return file(), std::exchange((*file_)->tensors, {}); }
  /// Frees the file, once a network has its tensors.
  void release() const { file_->reset(); }

 private:
  std::string path_;
  std::shared_ptr<std::optional<ModelFile>> file_ = std::make_shared<std::optional<ModelFile>>();
};

/// The samples that `evaluate` scores.
enum class Split {
  train,
  validation,
  test,
  unseen  // the test split; or else the validation split; or else all that the weights were not trained on
};

/// How much noise `data` = "synthetic" gives.
struct Synthetic {
  std::optional<int64_t> batches = {}, batch_size = {};  // in an epoch; by default the task's
  int64_t batches_per_step = 1;                          // of all workers
};

/// What every kind of task takes.
struct TaskOptions {
  std::string data = {};   // a path, or "synthetic"; without it, the task has only its network
  std::string model = {};  // weights that name their model need none
  Weights weights = {};
  /// Makes the task for `evaluate`, not for `fit`: the classes or vocabularies are then the weights'.
  std::optional<Split> split = {};

  /// Validation data in place of the data's own, or "none". Without any, a tenth of each class is held out.
  std::string val_data = {};
  std::optional<double> val_split = {};  // hold out this fraction instead, by `split_seed` or else `seed`
  std::optional<uint64_t> split_seed = {};
  bool stratify = false;          // of each class
  bool validate_on_test = false;  // without a validation split, the test split chooses, and nothing is held out

  uint64_t seed = 0;  // of the first weights, the order of the samples and all that is random in a step
  std::optional<float> dropout = {};
  std::optional<float> label_smoothing = {};
  data::TableOptions table = {};
  bool skips_bad_files = false;
  Synthetic synthetic = {};
  bool timing = false;  // it is for a benchmark: nothing is scored, and synthetic data has the benchmark's shapes

  bool is_synthetic() const { return data == "synthetic"; }
};

enum class OptimizerKind { adam, adamw, sgd, rmsprop };
enum class ScheduleKind { constant, step, cosine };

/// How a task is trained unless `fit` is told otherwise.
struct Recipe {
  int64_t batch_size = 32;
  OptimizerKind optimizer = OptimizerKind::adam;
  double learning_rate = 1e-3;
  ScheduleKind schedule = ScheduleKind::constant;
  double warmup_share = 0;                  // of the run, but up to 2,000 steps
  std::optional<double> weight_decay = {};  // with the recipe's own optimizer
  double beta2 = 0.999;                     // Adam's
  /// The run has as many epochs as make so many steps, but no more than `most_epochs`.
  int64_t steps = 1, most_epochs = 1;
  double first_layer_share = 1;  // of the rate, which rises from there to the last layer
};

struct ClassScore {
  std::string name;
  int64_t samples = 0, right = 0, predicted = 0;

  double recall() const { return static_cast<double>(right) / static_cast<double>(samples); }
};

struct Mistake {
  std::string file;
  int64_t label, guess;       // -1 unless a sample has one class
  float loss, probability;    // the second is the guess's
  std::string truth, answer;  // the label and the guess as text
  int64_t index;              // in its split of the data
};

struct Evaluation {
  training::Scores scores = {};
  std::vector<ClassScore> classes = {};                // a classifier's, by label
  std::vector<Mistake> mistakes = {};                  // the worst first
  std::map<std::string, std::string> signatures = {};  // how a score was computed, by its name
  int64_t skipped_files = 0;
};

/// What a scorer works with. Every worker calls the scorer, and must get the same result.
struct Scoring {
  nn::Module& network;  // in evaluation mode
  const Workers& workers;
  data::LoaderOptions loader;  // for this worker's share of each batch
  /// Call it after each batch. It shows the progress, and throws `Stopped` if the run is to stop.
  std::function<void(int64_t batches, int64_t samples)> after_batch;
};

/// Samples that are scored.
struct HeldOut {
  data::DatasetPointer samples = {};
  std::function<Evaluation(const Scoring&)> score = {};  // by default, the mean loss
  std::function<std::string()> digest = {};              // tells these samples from others of the same number
  int64_t copies = 0;                                    // left out, since the weights have seen their content
  int64_t trained_on = 0;                                // among `samples`, which only Split::train allows

  explicit operator bool() const { return samples != nullptr; }
};

/// A last layer that was fitted on features.
struct FittedHead {
  Evaluation training = {};  // under a penalty that is too strong to learn wrong labels by heart
  std::optional<Evaluation> validation = {}, test = {};
  /// One for each penalty that was tried, from the strongest.
  struct Round {
    float penalty;
    training::Scores training;
    std::optional<training::Scores> validation;
  };
  std::vector<Round> rounds = {};
  int64_t chosen = 0;
};

struct Task {
  std::string model = {};
  TaskOptions options = {};
  /// A new network on the current device, which may be `meta`.
  std::function<std::unique_ptr<nn::Module>()> make_network = {};
  /// The mean over a batch.
  std::function<Variable(nn::Module&, const data::Batch&)> loss = {};
  Recipe recipe = {};

  /// `use_data` sets these three.
  data::DatasetPointer training = {};
  HeldOut validation = {}, test = {};

  // The rest is optional.
  std::vector<std::string> notes = {};  // for the user, on how the data and the weights were read
  std::string head = {};                // the last layer's name, which `freeze` = "backbone" spares
  /// Gives a new network the weights of `options`. By default, their names and shapes must be the network's.
  std::function<void(nn::Module&)> load = {};
  /// As in an Objective.
  std::function<int64_t(const data::Batch&)> terms = {};
  std::function<std::function<Tensor()>()> watch_accuracy = {};  // gives an Objective's `accuracy`
  /// A batch of the usual shapes, or of the largest, on `meta`. By default they are those of the first sample.
  std::function<data::Batch(int64_t size, bool largest)> example = {};
  bool batches_on_cpu = false;      // `loss` moves them to the device itself
  bool mixes_lengths = false;       // as in LoaderOptions
  bool is_all_state = false;        // the network has no tensors but its state, so with weights it is never initialised
  bool packs_weights = true;        // for inference, if there is room
  bool measures_statistics = true;  // as in TrainerOptions
  std::map<std::string, std::string> metadata = {};      // for the weights files; by default, the model's name
  Checkpoint::Facts facts = {};                          // that a resumed run must have in common with the run so far
  bool pretrained = static_cast<bool>(options.weights);  // so that freezing a layer makes sense
  std::string untrained = {};                            // why the starting weights cannot be fine-tuned, if that is so
  std::string samples_seen = {};                         // for the run's folder, so that `evaluate` can leave them out

  /// Takes the place of `recipe` unless `fit` is given an optimizer or a rate. If it has no epochs, `fit_head` is all.
  std::optional<Recipe> tuning = {};
  /// With `tuning`, this sets a new last layer before any step. The folder, which may be null, keeps its work so far.
  std::function<FittedHead(Session&, training::RunFolder*)> fit_head = {};
  bool head_is_new = false;
  /// The text of a finished run's report.html, given its curves as SVG.
  std::function<std::string(const Fitted&, const std::string& curves)> report = {};
};

/// Divides a data set as the task's options say, and keeps copies of a sample on one side.
void use_data(Task& task, const data::DatasetPointer& samples);

/// A kind of task, as `program::run` takes one.
using MakeTask = std::function<Task(const TaskOptions&)>;

}  // namespace spool::tasks

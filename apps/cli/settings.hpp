// Everything that a command line can choose, as plain values. An empty optional is decided by the model or the data.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <spool/core/precision.hpp>
#include <spool/data/image.hpp>
#include <spool/data/text.hpp>
#include <spool/nn/models/seq2seq.hpp>
#include <string>
#include <vector>

namespace spool::app {

using Words = std::vector<std::string>;

struct ModelSettings {
  std::string name, weights;
  Words freeze;
  std::optional<float> dropout;
  /// A flag that was given and that only image models, or only text models, take.
  std::string image_flag, text_flag;
};

struct DataSettings {
  enum class BadFiles { stop, skip };

  std::string path = "synthetic", validation;
  std::optional<double> validation_share;
  bool stratify = false;
  data::TableOptions table;
  std::optional<int64_t> batch_size;
  uint64_t seed = 0;
  std::optional<uint64_t> split_seed;
  BadFiles bad_files = BadFiles::stop;
  int loader_threads = 0, prefetch = 2;

  bool synthetic() const { return path == "synthetic"; }
};

/// What `eval` adds to a classifier's scores.
struct ReviewSettings {
  bool confusion = false;
  int64_t mistakes = 0;  // how many to list
};

struct ImageSettings {
  std::optional<int64_t> size;
  std::optional<double> crop_fraction;
  std::vector<float> mean, deviation;
  Words augment = {"standard"};
  std::vector<double> crop_scale;
  double mixup = 0, cutmix = 0;
  bool balance_classes = false;
  std::optional<data::Colour> background;
  Words label_files;
  std::string image_key, label_key;
  std::optional<int64_t> first_label, synthetic_batches;
  float norm_momentum = 0.1F;
  ReviewSettings review;
  Words files;  // to predict
  int64_t top = 5;
  std::string labels;
};

struct TextSettings {
  std::string source, target, validation_source, validation_target;
  std::optional<int64_t> num_words, embedding, hidden;
  std::optional<int> layers;
  std::optional<nn::Seq2seqOptions::Cell> cell;
  bool bidirectional = false, subwords = false, cased = false;
  int64_t max_length = 250, beam = 1;
  std::string file = "-";  // to translate
};

struct OptimizerSettings {
  enum class Kind { adam, adamw, sgd, rmsprop };
  static constexpr std::array names{"adam", "adamw", "sgd", "rmsprop"};

  Kind kind = Kind::adam;
  double learning_rate = 1e-3;
  bool scale_learning_rate = false;
  std::optional<double> momentum, weight_decay, epsilon;
  bool nesterov = false;
  bool decay_norms = true, decay_biases = true;
  std::optional<float> clip_norm;
  float label_smoothing = 0;
  std::optional<double> ema;
  int64_t accumulate = 1;
};

struct ScheduleSettings {
  enum class Kind { constant, step, cosine };

  std::optional<int64_t> epochs, steps, patience;
  Kind kind = Kind::constant;
  std::vector<double> milestones;
  double gamma = 0.1, warmup_epochs = 0;
};

struct MachineSettings {
  static constexpr int64_t automatic = -1;

  Device device = Device::cpu();
  std::optional<Precision> precision;
  bool autotune = false;
  std::optional<bool> cuda_graph;
  std::optional<int> threads;
  std::optional<int64_t> memory_budget;  // bytes, or automatic
  std::string spill_dir;
  Words plugins;
};

struct ClusterSettings {
  std::optional<int> workers;
  Words hosts;
  double timeout = 600;  // seconds
  DType gradient_dtype = DType::float32;
};

struct OutputSettings {
  bool json = false, csv = false;
  std::string folder;
  std::string file;  // that export or compare writes
  Words runs;        // to compare
  bool with_preprocessing = false;
  bool overwrite = false, resume = false;
  std::optional<int64_t> checkpoint_every, report_every;
  std::optional<double> time_limit;  // seconds
};

struct BenchSettings {
  std::optional<int64_t> steps;
  int64_t warmup = 2;
  bool input_only = false, inference = false, profile = false;
  /// The flags that were given several values, each with those values.
  std::vector<std::pair<std::string, Words>> lists;
};

struct Settings {
  ModelSettings model;
  DataSettings data;
  ImageSettings images;
  TextSettings text;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  MachineSettings machine;
  ClusterSettings cluster;
  OutputSettings output;
  BenchSettings bench;
};

}  // namespace spool::app

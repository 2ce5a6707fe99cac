// Everything that a command line can say, as plain values. An empty optional is decided by the model or the data.
#pragma once

#include <cstdint>
#include <optional>
#include <spool/core/precision.hpp>
#include <string>
#include <vector>

namespace spool::app {

using Words = std::vector<std::string>;

/// A flag without its dashes, or a key of a config file.
struct Setting {
  std::string name;
  std::vector<std::string> values;
  std::string place = {};  // where it was said, for errors
  bool typed = false;      // by a script's user, not a default of the script
};

struct Settings {
  std::string command;
  bool json = false;
  std::string config;
  Words words;                     // the command line, with the defaults that it was given
  Words overruled;                 // the places of typed defaults that a flag has replaced
  std::vector<Setting> to_repeat;  // what a run's config.yaml says

  std::string model, weights;
  std::vector<std::string> freeze;
  std::optional<float> dropout;
  float norm_momentum = 0.1F;

  std::string data = "synthetic", val_data;
  std::optional<double> val_split;
  std::string bad_files = "stop";
  std::vector<std::string> plugins;

  std::optional<int64_t> image_size;
  std::optional<double> crop_fraction;
  std::vector<float> mean, deviation;
  std::string augment = "standard", image_key, label_key;
  std::optional<int64_t> first_label, synthetic_batches;

  std::string source, target, val_source, val_target;
  std::optional<int64_t> num_words, embedding, hidden;
  std::optional<int> layers;
  std::string cell;
  bool bidirectional = false, subwords = false;
  int64_t max_length = 250, beam = 1;

  /// A flag that was given and that only image models, or only text models, take.
  std::string image_flag, text_flag;

  std::optional<int64_t> batch_size, epochs, steps;
  uint64_t seed = 0;

  std::string optimizer = "adam";
  double learning_rate = 1e-3;
  std::optional<double> momentum, weight_decay, epsilon;
  bool nesterov = false;
  std::vector<std::string> no_decay;
  std::optional<float> clip_norm;
  float label_smoothing = 0;

  std::string schedule = "constant";
  std::vector<double> milestones;
  double gamma = 0.1, warmup_epochs = 0;

  Device device = Device::cpu();
  std::optional<Precision> precision;
  bool autotune = false;
  bool cuda_graph = false;
  std::optional<int> threads;
  int loader_threads = 0, prefetch = 2;

  std::optional<int> workers;
  std::vector<std::string> hosts;
  double worker_timeout = 600;
  std::string gradient_precision = "fp32";
  bool scale_learning_rate = false;
  int64_t accumulate = 1;

  static constexpr int64_t automatic = -1;
  std::optional<int64_t> memory_budget;  // bytes, or automatic
  std::string spill_dir;

  std::string out;
  bool overwrite = false, resume = false;
  std::optional<int64_t> checkpoint_every, report_every;
  std::optional<double> time_limit;  // seconds

  bool confusion = false, mistakes = false;  // eval

  int64_t warmup = 2;  // bench
  bool input_only = false, inference = false, profile = false;

  std::vector<std::string> files;  // predict
  std::string labels;
  std::string text_file = "-";  // translate

  DType gradient_dtype() const { return gradient_precision == "bf16" ? DType::bfloat16 : DType::float32; }
  bool synthetic() const { return data == "synthetic"; }
};

}  // namespace spool::app

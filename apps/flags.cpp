#include <spool/apps/flags.hpp>

#include <cmath>
#include <regex>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>

namespace spool::app {
namespace {

using Group = CLI::App;

/// Unlike CLI::Range, this refuses NaN, and keeps long numbers out of the help.
CLI::Validator within(double low, double high) {
  const auto check = [=](const std::string& word) {
    double value = NAN;
    const bool valid = CLI::detail::lexical_cast(word, value) && low <= value && value <= high;
    return valid ? "" : detail::text("'", word, "' is not a number from ", low, " to ", high, ".");
  };
  return {check, ""};
}

/// Whole numbers are decimal, where CLI11 would read 010 as octal. They may be written as 2e4 or 64.0.
CLI::Validator whole(int64_t low, int64_t high) {
  const auto check = [=](std::string& word) {
    const auto only = [&](const char* letters) {
      return !word.empty() && word.find_first_not_of(letters) == std::string::npos;
    };
    double real = -1;
    const bool exact =
        only("0123456789.eE+") && CLI::detail::lexical_cast(word, real) && real <= 0x1p53 && real == std::floor(real);
    const int64_t value = only("0123456789") && word.size() <= 18 ? std::stoll(word)
                          : exact                                 ? static_cast<int64_t>(real)
                                                                  : -1;
    if (value < low || value > high)
      return detail::text("'", word, "' is not a whole number from ", low, " to ", high, ".");
    word = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

constexpr int64_t billion = 1'000'000'000;

void choice(Group& group, const std::string& flag, std::string& value, const std::vector<std::string>& words,
            const std::string& help) {
  group.add_option(flag, value, help)->check(CLI::IsMember(words))->capture_default_str();
}

void add_model_flags(Group& group, Settings& s) {
  group.add_option("--model", s.model, "resnet50, resnet50-v1, resnet18, vgg16, resnet20, resnet56 or seq2seq");
  group.add_option("--weights", s.weights, "A safetensors file; one that spool wrote needs no --model");
  group
      .add_option("--batch-size", s.batch_size, "Samples per step [32; 128 for resnet20 and resnet56; 64 for seq2seq]")
      ->transform(whole(1, billion));
}

void add_size_flag(Group& group, Settings& s) {
  group.add_option("--image-size", s.image_size, "Side of the network's input [224; 32 for resnet20 and resnet56]")
      ->transform(whole(1, 16384));
}

void add_picture_flags(Group& group, Settings& s) {
  group
      .add_option("--crop-fraction", s.crop_fraction,
                  "Evaluation resizes the short side to size / fraction [0.875; 1 for resnet20 and resnet56]")
      ->check(within(0.01, 1));
  group.add_option("--mean", s.mean, "Per channel, for pixels in [0, 1] [0.485,0.456,0.406]")
      ->check(within(0, 1))
      ->delimiter(',')
      ->allow_extra_args(false);
  group.add_option("--std", s.deviation, "Per channel [0.229,0.224,0.225]")->delimiter(',')->allow_extra_args(false);
  choice(group, "--bad-files", s.bad_files, {"stop", "skip"}, "What an undecodable image does");
}

void add_record_flags(Group& group, Settings& s) {
  group.add_option("--image-key", s.image_key, "The TFRecord feature with the image file [image/encoded or image]");
  group.add_option("--label-key", s.label_key, "The one with the label [image/class/label or label]");
  group
      .add_option("--first-label", s.first_label,
                  "The stored label of the first class [0, or 1 if TFRecords begin there]")
      ->transform(whole(0, 1));
}

void add_review_flags(Group& group, Settings& s) {
  group.add_flag("--confusion", s.confusion, "Add the confusion matrix");
  group.add_flag("--mistakes", s.mistakes, "Add the 20 worst mistakes, by file");
}

void add_translator_flags(Group& group, Settings& s) {
  group.add_option("--num-words", s.num_words, "The most tokens in each vocabulary [8000]")
      ->transform(whole(5, 10'000'000));
  group.add_flag("--subwords", s.subwords, "SentencePiece's pieces in place of words");
  group.add_option("--embedding", s.embedding, "[256]")->transform(whole(1, 1'000'000));
  group.add_option("--hidden", s.hidden, "[512]")->transform(whole(1, 1'000'000));
  group.add_option("--layers", s.layers, "Of the encoder and of the decoder [1]")->transform(whole(1, 100));
  choice(group, "--cell", s.cell, {"lstm", "gru"}, "[lstm]");
  group.add_flag("--bidirectional", s.bidirectional, "The encoder reads both ways, each with half of --hidden");
}

/// Two aligned files, in place of the flag `table`.
void add_aligned_files(Group& group, const std::string& prefix, std::string& source, std::string& target,
                       const std::string& table) {
  auto* first =
      group.add_option(prefix + "source", source, "Sentences, one a line, in place of " + table)->excludes(table);
  group.add_option(prefix + "target", target, "Their translations, line by line")->needs(first)->excludes(table);
  first->needs(prefix + "target");
}

void add_sentence_flags(Group& group, Settings& s) { add_aligned_files(group, "--", s.source, s.target, "--data"); }

void add_beam_flag(Group& group, Settings& s) {
  group.add_option("--beam", s.beam, "Width of the search; 1 is greedy")
      ->transform(whole(1, 100))
      ->capture_default_str();
}

void add_text_training_flags(Group& group, Settings& s) {
  add_aligned_files(group, "--val-", s.val_source, s.val_target, "--val-data");
  group.get_option("--val-source")->excludes("--val-split");
  group.add_option("--max-length", s.max_length, "Pairs with more tokens on a side are not trained on")
      ->transform(whole(1, 10000))
      ->capture_default_str();
}

void add_data_flags(Group& group, Settings& s) {
  group
      .add_option("--data", s.data,
                  "synthetic, fashion-mnist, class folders, TFRecord, IDX or CIFAR files, or tab-separated sentences")
      ->capture_default_str();
  group.add_option("--seed", s.seed, "Decides weights, order, augmentation and --val-split")
      ->transform(whole(0, billion * billion - 1))
      ->capture_default_str();
  group
      .add_option("--loader-threads", s.loader_threads, "Threads that prepare batches [from the cores and the device]")
      ->transform(whole(1, 1024));
  group.add_option("--prefetch", s.prefetch, "Batches to prepare ahead")
      ->transform(whole(1, 1024))
      ->capture_default_str();
}

void add_machine_flags(Group& group, Settings& s) {
  group.add_option_function<std::string>(
      "--device", [&](const std::string& name) { s.device = Device::named(name); },
      "cpu, cuda or cuda:N [the GPU if there is one]");
  const std::vector<std::string> precisions{"fp32", "tf32", "fp16", "bf16"};
  const auto set_precision = [&s, precisions](const std::string& name) {
    s.precision = static_cast<Precision>(std::find(precisions.begin(), precisions.end(), name) - precisions.begin());
  };
  group.add_option_function<std::string>("--precision", set_precision, "Of products and convolutions on a GPU [fp32]")
      ->check(CLI::IsMember(precisions));
  group.add_flag("--autotune", s.autotune,
                 "Time cuDNN's algorithms and take the fastest; runs then differ in their bits");
  group.add_option("--threads", s.threads, "Compute threads [all cores that the process may use]")
      ->transform(whole(1, 1024));
  group.add_option("--filesystem-plugin", s.plugins, "A shared library that adds a scheme of paths")
      ->allow_extra_args(false);
  group.add_option("--config", s.config, "A YAML file with these names as keys; flags win")->type_name("FILE");
  group.add_flag("--json", s.json, "Print results as JSON, one object a line");
}

/// "12GiB", "1.5GB" or "auto". A bare number is refused: it would rarely be meant as bytes.
int64_t budget_bytes(const std::string& word) {
  if (word == "auto") return Settings::automatic;
  const std::map<std::string, double> units{
      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},   {"gb", 1e9},   {"tb", 1e12},  {"kib", 0x1p10}, {"mib", 0x1p20},
      {"gib", 0x1p30}, {"tib", 0x1p40}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}};
  const size_t digits = std::min(word.find_first_not_of("0123456789."), word.size());
  const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(word.substr(digits))));
  double number = 0;
  if (unit == units.end() || !CLI::detail::lexical_cast(word.substr(0, digits), number) || number * unit->second > 1e18)
    throw CLI::ValidationError("--memory-budget", "'" + word + "' is not a size such as 12GiB or 800MiB, nor auto.");
  return static_cast<int64_t>(number * unit->second);
}

void add_memory_flags(Group& group, Settings& s) {
  auto* budget = group.add_option_function<std::string>(
      "--memory-budget", [&](const std::string& word) { s.memory_budget = budget_bytes(word); },
      "Such as 12GiB, or auto: stay within it by computing activations again");
  group.add_option("--spill-dir", s.spill_dir, "A folder on a disk where the CPU's activations may wait instead")
      ->needs(budget);
}

void add_optimizer_flags(Group& group, Settings& s) {
  choice(group, "--optimizer", s.optimizer, {"adam", "adamw", "sgd"}, "By PyTorch's formulas");
  group.add_option("--learning-rate", s.learning_rate, "")->check(within(0, 1e30))->capture_default_str();
  group.add_flag("--scale-learning-rate", s.scale_learning_rate, "Multiply it by the number of workers");
  group.add_option("--accumulate", s.accumulate, "Batches whose gradients make one step")
      ->transform(whole(1, 4096))
      ->capture_default_str();
  choice(group, "--gradient-precision", s.gradient_precision, {"fp32", "bf16"},
         "What gradients travel as between workers");
  group.add_option("--momentum", s.momentum, "For sgd [0]")->check(within(0, 1));
  group.add_flag("--nesterov", s.nesterov, "For sgd");
  group.add_option("--weight-decay", s.weight_decay, "[0; 0.01 for adamw]")->check(within(0, 1e30));
  group.add_option("--no-decay", s.no_decay, "Parameters without weight decay")
      ->delimiter(',')
      ->check(CLI::IsMember({"norm", "bias"}));
  group.add_option("--epsilon", s.epsilon, "For adam and adamw [1e-8]")->check(within(0, 1e30));
  group.add_option("--clip-norm", s.clip_norm, "Limit on the gradients' joint L2 norm")->check(within(1e-30, 1e30));
  group.add_option("--label-smoothing", s.label_smoothing, "")->check(within(0, 1))->capture_default_str();
  group.add_flag("--cuda-graph,!--no-cuda-graph", s.cuda_graph,
                 "Let the GPU replay each step by itself; the bits stay the same");
  group.add_option("--dropout", s.dropout, "[0.5 for vgg16, else 0]")->check(within(0, 1));
}

void add_image_training_flags(Group& group, Settings& s) {
  group.add_option("--norm-momentum", s.norm_momentum, "A batch's share in batch norm's running statistics")
      ->check(within(0, 1))
      ->capture_default_str();
  choice(group, "--augment", s.augment, {"standard", "none"},
         "A random crop and flip, or the preprocessing of evaluation");
  group
      .add_option("--synthetic-batches", s.synthetic_batches,
                  "In an epoch of synthetic data [10; 50 for resnet20 and resnet56]")
      ->transform(whole(1, billion));
}

void add_training_flags(Group& group, Settings& s) {
  group.add_option("--epochs", s.epochs, "Passes over the data [1, or as many as --steps needs]")
      ->transform(whole(1, billion));
  group.add_option("--steps", s.steps, "Stop after this many steps")->transform(whole(1, billion * 1000));
  choice(group, "--schedule", s.schedule, {"constant", "step", "cosine"}, "Of the learning rate");
  group.add_option("--milestones", s.milestones, "Epochs after which the step schedule lowers the rate")
      ->delimiter(',')
      ->check(within(0, 1e9));
  group.add_option("--gamma", s.gamma, "The step schedule's factor")->check(within(0, 1e3))->capture_default_str();
  group.add_option("--warmup-epochs", s.warmup_epochs, "Raise the rate linearly over these")
      ->check(within(0, 1e9))
      ->capture_default_str();
  auto* own = group.add_option("--val-data", s.val_data,
                               "Validation data, or none [the val, validation or test part of --data]");
  group.add_option("--val-split", s.val_split, "Hold out this fraction for validation")
      ->check(within(0, 1))
      ->excludes(own);
  group
      .add_option("--freeze", s.freeze,
                  "Do not train these: backbone (all but the last layer), or layers such as conv1,layer1")
      ->delimiter(',');
  group
      .add_option("--report-every", s.report_every,
                  "Steps between progress lines, and between metrics [by the clock, and by the run's length]")
      ->transform(whole(1, billion));
}

/// "11h45m" or "90s", or as Slurm writes it: "11:45:00" or "1-12:00:00".
double duration_seconds(const char* flag, const std::string& word) {
  std::smatch parts;
  const bool valid =
      word.size() < 40 && !word.empty() &&
      (std::regex_match(word, parts, std::regex(R"((?:(\d+)-)?(\d+):(\d\d):(\d\d))")) ||
       std::regex_match(word, parts,
                        std::regex(R"((?:(\d+\.?\d*)d)?(?:(\d+\.?\d*)h)?(?:(\d+\.?\d*)m)?(?:(\d+\.?\d*)s)?)")));
  if (!valid) throw CLI::ValidationError(flag, "'" + word + "' is not a time such as 11h45m, 90s or 11:45:00.");
  const auto part = [&](int i) { return parts[i].matched ? std::stod(parts[i]) : 0; };
  return ((part(1) * 24 + part(2)) * 60 + part(3)) * 60 + part(4);
}

void add_worker_flags(Group& group, Settings& s) {
  group.add_option("--workers", s.workers, "Processes in all, each with its own batch and GPU [1, or as --hosts says]")
      ->transform(whole(1, 65536));
  const auto is_host = [](const std::string& word) {
    return word.size() < 300 && std::regex_match(word, std::regex(R"(\w[\w.@-]*(:[1-9]\d{0,3})?)"))
               ? ""
               : "'" + word + "' is not a host such as node1 or node1:8.";
  };
  group.add_option("--hosts", s.hosts, "Machines that ssh reaches, such as a,b or a:8,b:8")
      ->delimiter(',')
      ->check(is_host);
  group.add_option_function<std::string>(
      "--worker-timeout",
      [&](const std::string& word) { s.worker_timeout = duration_seconds("--worker-timeout", word); },
      "A worker that keeps the others waiting this long ends the job [10m]");
}

void add_run_flags(Group& group, Settings& s) {
  auto* out = group.add_option("--out", s.out, "The run's folder, for weights, checkpoint, config and metrics");
  auto* overwrite = group.add_flag("--overwrite", s.overwrite, "Replace a run that is in --out");
  group.add_flag("--resume", s.resume, "Continue the run in --out, or start it if there is none")
      ->needs(out)
      ->excludes(overwrite);
  group.add_option("--checkpoint-every", s.checkpoint_every, "Steps between checkpoints [every ten minutes]")
      ->transform(whole(1, billion))
      ->needs(out);
  group.add_option_function<std::string>(
      "--time-limit", [&](const std::string& word) { s.time_limit = duration_seconds("--time-limit", word); },
      "Such as 11h45m: save and stop once this has passed");
}

}  // namespace

void add_commands(CLI::App& program, Settings& s) {
  program.set_version_flag("--version", "spool " + version());
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(36);
  using Flags = std::initializer_list<void (*)(Group&, Settings&)>;
  const auto command = [&](const char* name, const char* help, Flags general, Flags images, Flags text) -> Group& {
    Group& group = *program.add_subcommand(name, help);
    const auto add_all = [&](const char* heading, Flags flags) {
      group.option_defaults()->group(heading);
      for (const auto add : flags) add(group, s);
    };
    add_all("Options", {add_model_flags});
    add_all("Options", general);
    add_all(image_heading, images);
    add_all(text_heading, text);
    add_all("Options", {add_machine_flags});
    return group;
  };

  command("train", "Train a model",
          {add_data_flags, add_run_flags, add_training_flags, add_optimizer_flags, add_memory_flags, add_worker_flags},
          {add_size_flag, add_picture_flags, add_record_flags, add_image_training_flags},
          {add_sentence_flags, add_text_training_flags, add_translator_flags, add_beam_flag});

  Group& eval = command("eval", "Print a model's loss, and its accuracy or BLEU", {add_data_flags, add_worker_flags},
                        {add_size_flag, add_picture_flags, add_record_flags, add_review_flags},
                        {add_sentence_flags, add_beam_flag});
  eval.get_option("--weights")->required();
  eval.add_option("--val-split", s.val_split, "Score the samples that train held out with this fraction and --seed")
      ->check(within(0, 1));

  Group& predict =
      command("predict", "Print the five likeliest classes of each image", {}, {add_size_flag, add_picture_flags}, {});
  predict.get_option("--weights")->required();
  predict.add_option("images", s.files, "Image files")->required();
  predict.add_option("--labels", s.labels, "A text file of class names, one a line, for weights that have none");

  Group& translate = command("translate", "Translate each line of a file", {}, {}, {add_beam_flag});
  translate.get_option("--weights")->required();
  translate.add_option("file", s.text_file, "[standard input]");

  Group& bench =
      command("bench", "Time training steps", {add_data_flags, add_optimizer_flags, add_memory_flags, add_worker_flags},
              {add_size_flag, add_picture_flags, add_record_flags, add_image_training_flags},
              {add_sentence_flags, add_translator_flags});
  bench.add_option("--steps", s.steps, "Steps to time [5; 100 with --input-only]")->transform(whole(1, billion));
  bench.add_option("--warmup", s.warmup, "Steps before those")->transform(whole(0, billion))->capture_default_str();
  auto* input_only = bench.add_flag("--input-only", s.input_only, "Time the loader alone");
  bench.add_flag("--inference", s.inference, "Time the forward pass in evaluation mode")
      ->excludes(input_only)
      ->excludes("--memory-budget");
  bench.add_flag("--profile", s.profile, "Add each op's time, and its share of the machine's arithmetic or bandwidth")
      ->excludes(input_only);

  command("info", "Describe this build and machine, or a model", {}, {add_size_flag}, {add_translator_flags});

  Group& check = *program.add_subcommand("check", "Compare every kernel and model on a GPU with the CPU");
  check.add_option("--model", s.model, "Only this model's training steps");
  add_worker_flags(check, s);
  add_machine_flags(check, s);
  check.get_option("--precision")->description("[each in turn]");

  program.add_subcommand("compat",
                         "Run a replaced TensorFlow script, with its flags and log lines");  // compat/ parses it
}

}  // namespace spool::app

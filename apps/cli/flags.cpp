#include <spool/apps/cli/flags.hpp>

#include <fmt/ranges.h>

#include <spool/apps/cli/values.hpp>
#include <spool/apps/report/output.hpp>
#include <spool/core/device.hpp>

namespace spool::app {
namespace {

using Group = CLI::App;

constexpr int64_t billion = 1'000'000'000;

/// A flag that takes one of `words`, and sets `value` to the enumerator in the same place.
template <class Enum, class Value>
CLI::Option* choice(Group& group, const std::string& flag, Value& value, const Words& words, const std::string& help) {
  const auto set = [&value, words](const std::string& word) {
    value = static_cast<Enum>(std::find(words.begin(), words.end(), word) - words.begin());
  };
  CLI::Option* option = group.add_option_function<std::string>(flag, set, help)->transform(one_of(words));
  if constexpr (std::is_enum_v<Value>) option->default_str(words[static_cast<size_t>(value)]);
  return option;
}

void add_model_flags(Group& group, Settings& s) {
  group.add_option("--model", s.model.name, "");
  group.add_option("--weights", s.model.weights,
                   "A run's folder, or a safetensors or PyTorch file; one that spool wrote needs no --model");
  group
      .add_option("--batch-size", s.data.batch_size,
                  "Samples per step [32; 128 for the CIFAR networks; 64 for seq2seq]")
      ->transform(whole(1, billion));
}

void add_size_flag(Group& group, Settings& s) {
  group.add_option("--image-size", s.images.size, "Side of the network's input [224; 32 for resnet20 and resnet56]")
      ->transform(whole(1, 16384));
}

void add_background_flag(Group& group, Settings& s) {
  group.add_option_function<std::string>(
      "--background", [&](const std::string& word) { s.images.background = colour_named(word); },
      "What shows through transparent pixels: white, black, grey, '#rrggbb' or R,G,B [alpha is dropped]");
}

void add_bad_files_flag(Group& group, Settings& s) {
  choice<DataSettings::BadFiles>(group, "--bad-files", s.data.bad_files, {"stop", "skip"},
                                 "What an undecodable image does");
}

void add_preprocessing_flags(Group& group, Settings& s) {
  group
      .add_option("--crop-fraction", s.images.crop_fraction,
                  "Evaluation resizes the short side to size / fraction [0.875; 1 for resnet20 and resnet56]")
      ->check(within(0.01, 1));
  group.add_option("--mean", s.images.mean, "Per channel, for pixels in [0, 1] [0.485,0.456,0.406]")
      ->check(within(0, 1))
      ->delimiter(',')
      ->allow_extra_args(false);
  group.add_option("--std", s.images.deviation, "Per channel [0.229,0.224,0.225]")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void add_picture_flags(Group& group, Settings& s) {
  add_preprocessing_flags(group, s);
  add_background_flag(group, s);
  add_bad_files_flag(group, s);
}

void add_label_flags(Group& group, Settings& s) {
  group
      .add_option("--label-file", s.images.label_files,
                  "A table of files and their labels, or none; it may be repeated [one beside the images]")
      ->allow_extra_args(false);
  group.add_option("--image-key", s.images.image_key,
                   "The TFRecord feature with the image file [image/encoded or image]");
  group.add_option("--label-key", s.images.label_key, "The one with the label [image/class/label or label]");
  group
      .add_option("--first-label", s.images.first_label,
                  "The stored label of the first class [0, or 1 if TFRecords begin there]")
      ->transform(whole(0, 1));
}

void add_names_flag(Group& group, Settings& s) {
  group.add_option("--labels", s.images.labels, "A text file of class names, one a line, for weights that have none");
}

void add_stratify_flag(Group& group, Settings& s) {
  group.add_flag("--stratify", s.data.stratify, "--val-split holds out that fraction of each class")
      ->needs("--val-split");
}

void add_review_flags(Group& group, Settings& s) {
  group.add_flag("--confusion", s.images.review.confusion, "Add the confusion matrix");
  group
      .add_option_function<std::string>(
          "--mistakes", [&](const std::string& word) { s.images.review.mistakes = count_of_mistakes(word); },
          "Add the worst mistakes, by file: so many, or all")
      ->expected(0, 1)
      ->type_name("[N|all]")
      ->default_str("20");
}

void add_translator_flags(Group& group, Settings& s) {
  group.add_option("--num-words", s.text.num_words, "The most tokens in each vocabulary [8000]")
      ->transform(whole(5, 10'000'000));
  group.add_flag("--subwords", s.text.subwords, "SentencePiece's pieces in place of words");
  group.add_option("--embedding", s.text.embedding, "[256]")->transform(whole(1, 1'000'000));
  group.add_option("--hidden", s.text.hidden, "[512]")->transform(whole(1, 1'000'000));
  group.add_option("--layers", s.text.layers, "Of the encoder and of the decoder [1]")->transform(whole(1, 100));
  choice<nn::Seq2seqOptions::Cell>(group, "--cell", s.text.cell, {"lstm", "gru"}, "[lstm]");
  group.add_flag("--bidirectional", s.text.bidirectional, "The encoder reads both ways, each with half of --hidden");
}

/// Two aligned files, in place of the flag `table`.
void add_aligned_files(Group& group, const std::string& prefix, std::string& source, std::string& target,
                       const std::string& table) {
  auto* first =
      group.add_option(prefix + "source", source, "Sentences, one a line, in place of " + table)->excludes(table);
  group.add_option(prefix + "target", target, "Their translations, line by line")->needs(first)->excludes(table);
  first->needs(prefix + "target");
}

void add_sentence_flags(Group& group, Settings& s) {
  add_aligned_files(group, "--", s.text.source, s.text.target, "--data");
}

void add_beam_flag(Group& group, Settings& s) {
  group.add_option("--beam", s.text.beam, "Width of the search; 1 is greedy")
      ->transform(whole(1, 100))
      ->capture_default_str();
}

void add_text_training_flags(Group& group, Settings& s) {
  add_aligned_files(group, "--val-", s.text.validation_source, s.text.validation_target, "--val-data");
  group.get_option("--val-source")->excludes("--val-split");
  group.add_option("--max-length", s.text.max_length, "Pairs with more tokens on a side are not trained on")
      ->transform(whole(1, 10000))
      ->capture_default_str();
}

void add_encoding_flag(Group& group, Settings& s) {
  group.add_option("--encoding", s.data.table.encoding,
                   "Of text files, by iconv's name, such as CP1252 [UTF-8 or UTF-16]");
}

void add_source_flags(Group& group, Settings& s) {
  group
      .add_option("--data", s.data.path,
                  "synthetic, fashion-mnist, a folder of images, TFRecord, IDX or CIFAR files, or a table of sentences")
      ->transform(keyword_or_path({"synthetic", "fashion-mnist"}))
      ->capture_default_str();
  group
      .add_option("--columns", s.data.table.columns,
                  "A table's source and target, or file and label, by name or by number from 1, as in 2,3")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_encoding_flag(group, s);
}

void add_validation_flag(Group& group, Settings& s) {
  group
      .add_option("--val-data", s.data.validation,
                  "Validation data, or none [the val, validation or test part of --data]")
      ->transform(keyword_or_path({"none", "fashion-mnist"}));
}

void add_held_out_flag(Group& group, Settings& s) {
  group
      .add_option("--val-split", s.data.validation_share,
                  "Score the samples that train held out with this fraction and --seed")
      ->check(within(0, 1));
}

void add_data_flags(Group& group, Settings& s) {
  add_source_flags(group, s);
  group.add_option("--seed", s.data.seed, "Decides weights, order, augmentation and --val-split")
      ->transform(whole(0, billion * billion - 1))
      ->capture_default_str();
  group
      .add_option("--loader-threads", s.data.loader_threads,
                  "Threads that prepare batches [from the cores and the device]")
      ->transform(whole(1, 1024));
  group.add_option("--prefetch", s.data.prefetch, "Batches to prepare ahead")
      ->transform(whole(1, 1024))
      ->capture_default_str();
}

void add_machine_flags(Group& group, Settings& s) {
  group.add_option_function<std::string>(
      "--device", [&](const std::string& name) { s.machine.device = Device::named(small_letters(name)); },
      "cpu, cuda or cuda:N [the GPU if there is one]");
  choice<Precision>(group, "--precision", s.machine.precision, {"fp32", "tf32", "fp16", "bf16"},
                    "Of products and convolutions; the CPU has fp32 and bf16 [fp32]");
  group.add_flag("--autotune", s.machine.autotune,
                 "Time cuDNN's algorithms and take the fastest; runs then differ in their bits");
  group.add_option("--threads", s.machine.threads, "Compute threads [all cores that the process may use]")
      ->transform(whole(1, 1024));
  group.add_option("--filesystem-plugin", s.machine.plugins, "A shared library that adds a scheme of paths")
      ->allow_extra_args(false);
}

void add_memory_flags(Group& group, Settings& s) {
  auto* budget = group.add_option_function<std::string>(
      "--memory-budget", [&](const std::string& word) { s.machine.memory_budget = budget_bytes(word); },
      "Such as 12GiB, or auto: stay within it by computing activations again");
  group
      .add_option("--spill-dir", s.machine.spill_dir, "A folder on a disk where the CPU's activations may wait instead")
      ->needs(budget);
}

void add_optimizer_flags(Group& group, Settings& s) {
  choice<OptimizerSettings::Kind>(group, "--optimizer", s.optimizer.kind,
                                  {OptimizerSettings::names.begin(), OptimizerSettings::names.end()},
                                  "By PyTorch's formulas");
  group.add_option("--learning-rate", s.optimizer.learning_rate, "")->check(within(0, 1e30))->capture_default_str();
  group.add_flag("--scale-learning-rate", s.optimizer.scale_learning_rate, "Multiply it by the number of workers");
  group.add_option("--accumulate", s.optimizer.accumulate, "Batches whose gradients make one step")
      ->transform(whole(1, 4096))
      ->capture_default_str();
  group
      .add_option_function<std::string>(
          "--gradient-precision",
          [&](const std::string& word) {
            s.cluster.gradient_dtype = word == "bf16" ? DType::bfloat16 : DType::float32;
          },
          "What gradients travel as between workers")
      ->transform(one_of({"fp32", "bf16"}))
      ->default_str("fp32");
  group.add_option("--momentum", s.optimizer.momentum, "For sgd and rmsprop [0]")->check(within(0, 1));
  group.add_flag("--nesterov", s.optimizer.nesterov, "For sgd");
  group.add_option("--weight-decay", s.optimizer.weight_decay, "[0; 0.01 for adamw]")->check(within(0, 1e30));
  const auto spare = [&](const Words& kinds) {
    for (const std::string& kind : kinds) (kind == "norm" ? s.optimizer.decay_norms : s.optimizer.decay_biases) = false;
  };
  group.add_option_function<Words>("--no-decay", spare, "Parameters without weight decay")
      ->delimiter(',')
      ->transform(one_of({"norm", "bias"}));
  group.add_option("--epsilon", s.optimizer.epsilon, "For adam, adamw and rmsprop [1e-8]")->check(within(0, 1e30));
  group.add_option("--clip-norm", s.optimizer.clip_norm, "Limit on the gradients' joint L2 norm")
      ->check(within(1e-30, 1e30));
  group.add_option("--label-smoothing", s.optimizer.label_smoothing, "")->check(within(0, 1))->capture_default_str();
  group.add_flag_function(
      "--cuda-graph,!--no-cuda-graph", [&](int64_t count) { s.machine.cuda_graph = count > 0; },
      "Let the GPU replay each step by itself; the bits stay the same");
  group.add_option("--dropout", s.model.dropout, "[0.5 for vgg16, else 0]")->check(within(0, 1));
}

void add_image_training_flags(Group& group, Settings& s) {
  group.add_option("--norm-momentum", s.images.norm_momentum, "A batch's share in batch norm's running statistics")
      ->check(within(0, 1))
      ->capture_default_str();
  choice<ImageSettings::Augment>(group, "--augment", s.images.augment, {"standard", "none"},
                                 "A random crop and flip, or the preprocessing of evaluation");
  group
      .add_option("--synthetic-batches", s.images.synthetic_batches,
                  "In an epoch of synthetic data [10; 50 for resnet20 and resnet56]")
      ->transform(whole(1, billion));
}

void add_training_flags(Group& group, Settings& s) {
  group.add_option("--epochs", s.schedule.epochs, "Passes over the data [1, or as many as --steps needs]")
      ->transform(whole(1, billion));
  group.add_option("--steps", s.schedule.steps, "Stop after this many steps")->transform(whole(1, billion * 1000));
  choice<ScheduleSettings::Kind>(group, "--schedule", s.schedule.kind, {"constant", "step", "cosine"},
                                 "Of the learning rate");
  group.add_option("--milestones", s.schedule.milestones, "Epochs after which the step schedule lowers the rate")
      ->delimiter(',')
      ->check(within(0, 1e9));
  group.add_option("--gamma", s.schedule.gamma, "The step schedule's factor")
      ->check(within(0, 1e3))
      ->capture_default_str();
  group.add_option("--warmup-epochs", s.schedule.warmup_epochs, "Raise the rate linearly over these")
      ->check(within(0, 1e9))
      ->capture_default_str();
  add_validation_flag(group, s);
  group.add_option("--val-split", s.data.validation_share, "Hold out this fraction for validation")
      ->check(within(0, 1))
      ->excludes("--val-data");
  group
      .add_option("--freeze", s.model.freeze,
                  "Do not train these: backbone (all but the last layer), or layers such as conv1,layer1")
      ->delimiter(',');
  group
      .add_option("--report-every", s.output.report_every,
                  "Steps between progress lines, and between metrics [by the clock, and by the run's length]")
      ->transform(whole(1, billion));
}

void add_worker_flags(Group& group, Settings& s) {
  group
      .add_option("--workers", s.cluster.workers,
                  "Processes in all, each with its own batch and GPU [1, or as --hosts says]")
      ->transform(whole(1, 65536));
  group.add_option("--hosts", s.cluster.hosts, "Machines that ssh reaches, such as a,b or a:8,b:8")
      ->delimiter(',')
      ->check(problem_with_host);
  group.add_option_function<std::string>(
      "--worker-timeout",
      [&](const std::string& word) { s.cluster.timeout = duration_seconds("--worker-timeout", word); },
      "A worker that keeps the others waiting this long ends the job [10m]");
}

void add_run_flags(Group& group, Settings& s) {
  auto* out =
      group.add_option("--out", s.output.folder, "The run's folder, for weights, checkpoint, config and metrics");
  auto* overwrite = group.add_flag("--overwrite", s.output.overwrite, "Replace a run that is in --out");
  group.add_flag("--resume", s.output.resume, "Continue the run in --out, or start it if there is none")
      ->needs(out)
      ->excludes(overwrite);
  group.add_option("--checkpoint-every", s.output.checkpoint_every, "Steps between checkpoints [every ten minutes]")
      ->transform(whole(1, billion))
      ->needs(out);
  group.add_option_function<std::string>(
      "--time-limit", [&](const std::string& word) { s.output.time_limit = duration_seconds("--time-limit", word); },
      "Such as 11h45m: save and stop once this has passed");
}

}  // namespace

void add_commands(CLI::App& program, CommandLine& line, const Words& models) {
  Settings& s = line.settings;
  const auto add_last_flags = [&](Group& group) {
    add_machine_flags(group, s);
    group.add_option("--config", line.config.path, "A YAML file with these names as keys; flags win")
        ->type_name("FILE");
    group.add_flag("--json", s.output.json, "Print results as JSON, one object a line");
  };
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
    group.option_defaults()->group("Options");
    add_last_flags(group);
    group.get_option("--model")
        ->description(fmt::format("{}, or a file NAME.onnx", fmt::join(models, ", ")))
        ->transform(in_case_of(models));
    return group;
  };

  command("train", "Train a model",
          {add_data_flags, add_run_flags, add_training_flags, add_optimizer_flags, add_memory_flags, add_worker_flags},
          {add_size_flag, add_picture_flags, add_label_flags, add_stratify_flag, add_image_training_flags},
          {add_sentence_flags, add_text_training_flags, add_translator_flags, add_beam_flag});

  command("eval", "Print a model's loss, and its accuracy or BLEU",
          {add_data_flags, add_held_out_flag, add_worker_flags},
          {add_size_flag, add_picture_flags, add_label_flags, add_names_flag, add_stratify_flag, add_review_flags},
          {add_sentence_flags, add_beam_flag});

  Group& predict = command("predict", "Print the likeliest classes of each image", {add_encoding_flag},
                           {add_size_flag, add_picture_flags, add_names_flag}, {});
  predict.add_option("images", s.images.files, "Image files, or folders of them")->required();
  predict.add_option("--top", s.images.top, "Classes for each image")
      ->transform(whole(1, billion))
      ->capture_default_str();
  predict.add_flag("--csv", s.output.csv, "Print a table, with a row for each image")->excludes("--json");

  Group& translate = command("translate", "Translate each line of a file", {add_encoding_flag}, {}, {add_beam_flag});
  translate.get_option("--weights")->required();
  translate.add_option("file", s.text.file, "[standard input]");

  Group& out = command("export", "Write an image model as an ONNX file", {add_encoding_flag},
                       {add_size_flag, add_preprocessing_flags, add_names_flag}, {});
  out.add_option("--out", s.output.file, "NAME.onnx")->required();
  out.add_flag("--with-preprocessing", s.output.with_preprocessing,
               "The graph takes uint8 pictures of any size, and prepares them itself");

  Group& bench =
      command("bench", "Time training steps", {add_data_flags, add_optimizer_flags, add_memory_flags, add_worker_flags},
              {add_size_flag, add_picture_flags, add_label_flags, add_image_training_flags},
              {add_sentence_flags, add_translator_flags});
  bench.add_option("--steps", s.bench.steps, "Steps to time [5; 100 with --input-only]")->transform(whole(1, billion));
  bench.add_option("--warmup", s.bench.warmup, "Steps before those")
      ->transform(whole(0, billion))
      ->capture_default_str();
  auto* input_only = bench.add_flag("--input-only", s.bench.input_only, "Time the loader alone");
  bench.add_flag("--inference", s.bench.inference, "Time the forward pass in evaluation mode")
      ->excludes(input_only)
      ->excludes("--memory-budget");
  bench
      .add_flag("--profile", s.bench.profile,
                "Add each op's time, and its share of the machine's arithmetic or bandwidth")
      ->excludes(input_only);

  command("info", "Describe this build and machine, a model, or how --data is read",
          {add_source_flags, add_validation_flag},
          {add_size_flag, add_label_flags, add_background_flag, add_bad_files_flag},
          {add_sentence_flags, add_translator_flags});

  Group& check = *program.add_subcommand("check", "Compare every kernel and model on a GPU with the CPU");
  check.add_option("--model", s.model.name, "Only this model's training steps");
  add_worker_flags(check, s);
  add_last_flags(check);
  check.get_option("--precision")->description("[each in turn]");

  program.add_subcommand("compat",
                         "Run a replaced TensorFlow script, with its flags and log lines");  // compat/ parses it
}

}  // namespace spool::app

#include <spool/apps/cli/flag_groups.hpp>

#include <spool/apps/cli/values.hpp>
#include <spool/apps/report/output.hpp>
#include <spool/core/device.hpp>

namespace spool::app {
namespace {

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

/// Two aligned files, in place of the flag `table`.
void add_aligned_files(Group& group, const std::string& prefix, std::string& source, std::string& target,
                       const std::string& table) {
  auto* first =
      group.add_option(prefix + "source", source, "Sentences, one a line, in place of " + table)->excludes(table);
  group.add_option(prefix + "target", target, "Their translations, line by line")->needs(first)->excludes(table);
  first->needs(prefix + "target");
}

}  // namespace

void add_size_flag(Group& group, Settings& s) {
  group.add_option("--image-size", s.images.size, "Side of the network's input [224; 32 for the CIFAR networks]")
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
                  "Evaluation resizes the short side to size / fraction [0.875; 1 for the CIFAR networks]")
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
  group.add_flag("--cased", s.text.cased, "Keep letter case; with --subwords, every character too");
  group.add_option("--embedding", s.text.embedding, "[256]")->transform(whole(1, 1'000'000));
  group.add_option("--hidden", s.text.hidden, "[512]")->transform(whole(1, 1'000'000));
  group.add_option("--layers", s.text.layers, "Of the encoder and of the decoder [1]")->transform(whole(1, 100));
  choice<nn::Seq2seqOptions::Cell>(group, "--cell", s.text.cell, {"lstm", "gru"}, "[lstm]");
  group.add_flag("--bidirectional", s.text.bidirectional, "The encoder reads both ways, each with half of --hidden");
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

void add_split_seed_flag(Group& group, Settings& s) {
  group.add_option("--split-seed", s.data.split_seed, "Decides --val-split [--seed]")
      ->transform(whole(0, billion * billion - 1))
      ->needs("--val-split");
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
  group.add_option("--dropout", s.model.dropout, "[0.5 for VGG, 0.2 for mobilenet_v2, else 0]")->check(within(0, 1));
}

void add_image_training_flags(Group& group, Settings& s) {
  group.add_option("--norm-momentum", s.images.norm_momentum, "A batch's share in batch norm's running statistics")
      ->check(within(0, 1))
      ->capture_default_str();
  group
      .add_option("--augment", s.images.augment,
                  "Some of crop, flip, trivial and erase; or none [standard, which is crop,flip]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(one_of({"standard", "none", "crop", "flip", "trivial", "erase"}))
      ->option_text("LIST");
  group
      .add_option("--crop-scale", s.images.crop_scale,
                  "The least and the most of a picture's area that a crop takes [0.08,1]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(within(1e-4, 1));
  group.add_option("--mixup", s.images.mixup, "Blend pairs of images, by Beta(A, A); try 0.2")->check(within(0, 1e6));
  group.add_option("--cutmix", s.images.cutmix, "Paste a box from another image, by Beta(A, A); try 1")
      ->check(within(0, 1e6));
  choice<bool>(group, "--class-weights", s.images.balance_classes, {"none", "balanced"},
               "With balanced, each class weighs the same in the loss");
  group
      .add_option("--synthetic-batches", s.images.synthetic_batches,
                  "In an epoch of synthetic data [10; 50 for the CIFAR networks]")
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
  add_split_seed_flag(group, s);
  group.add_option("--patience", s.schedule.patience, "Stop after this many epochs without a better validation")
      ->transform(whole(1, billion));
  group
      .add_option("--ema", s.optimizer.ema,
                  "Validate and save a moving average of the weights, with a decay such as 0.999")
      ->check(within(0, 1));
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

}  // namespace spool::app

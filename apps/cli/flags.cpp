#include <spool/apps/cli/flags.hpp>

#include <fmt/ranges.h>

#include <spool/apps/cli/flag_groups.hpp>
#include <spool/apps/cli/values.hpp>
#include <spool/core/device.hpp>

namespace spool::app {
namespace {

using Flags = std::initializer_list<void (*)(Group&, Settings&)>;

void add_model_flags(Group& group, Settings& s) {
  group.add_option("--model", s.model.name, "");
  group.add_option("--weights", s.model.weights,
                   "A run's folder, or a safetensors or PyTorch file; one that spool wrote needs no --model");
  group
      .add_option("--batch-size", s.data.batch_size,
                  "Samples per step [32; 128 for the CIFAR networks; 64 for seq2seq]")
      ->transform(whole(1, billion));
}

void add_last_flags(Group& group, CommandLine& line) {
  add_machine_flags(group, line.settings);
  group.add_option("--config", line.config.path, "A YAML file with these names as keys; flags win")->type_name("FILE");
  group.add_flag("--json", line.settings.output.json, "Print results as JSON, one object a line");
}

/// They are accepted, but have no effect, so the help leaves them out.
void hide(Group& group, const Words& flags) {
  for (const std::string& flag : flags) group.get_option(flag)->group("");
}

void add_bench_flags(Group& bench, Settings& s) {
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
}

/// The settings get the first value.
void allow_lists(Group& bench, Settings& s) {
  static constexpr std::array flags{"--model", "--batch-size", "--precision"};
  for (const char* flag : flags) {
    CLI::Option* option =
        bench.get_option(flag)->delimiter(',')->multi_option_policy(CLI::MultiOptionPolicy::TakeFirst);
    option->description(option->get_description() + "; or several, with commas");
  }
  bench.final_callback([&] {
    for (const char* flag : flags) {
      if (const Words& values = bench.get_option(flag)->results(); values.size() > 1)
        s.bench.lists.emplace_back(flag, values);
    }
  });
}

}  // namespace

void add_commands(CLI::App& program, CommandLine& line, const Words& models) {
  Settings& s = line.settings;
  program.set_version_flag("--version", "spool " + version());
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(36);
  program.footer("Example: spool train --model resnet20 --data fashion-mnist --out runs/fashion");
  const auto begin = [&](const std::string& name, const char* help, const char* example) -> Group& {
    return *program.add_subcommand(name, help)->footer(fmt::format("Example: spool {} {}", name, example));
  };
  const auto fill = [&](Group& group, Flags general, Flags images, Flags text) -> Group& {
    const auto add_all = [&](const char* heading, Flags flags) {
      group.option_defaults()->group(heading);
      for (const auto add : flags) add(group, s);
    };
    add_all("Options", {add_model_flags});
    add_all("Options", general);
    add_all(image_heading, images);
    add_all(text_heading, text);
    group.option_defaults()->group("Options");
    add_last_flags(group, line);
    Words fitting = models;
    std::erase_if(fitting, [&](const std::string& name) { return (name == "seq2seq" ? text : images).size() == 0; });
    if (images.size() > 0) fitting.emplace_back("or a file NAME.onnx");
    group.get_option("--model")
        ->description(fmt::format("{}", fmt::join(fitting, ", ")))
        ->transform(in_case_of(models));
    return group;
  };

  fill(begin("train", "Train a model", "--model resnet18 --data photos/ --epochs 30 --out runs/photos"),
       {add_data_flags, add_run_flags, add_training_flags, add_optimizer_flags, add_memory_flags, add_worker_flags},
       {add_size_flag, add_picture_flags, add_label_flags, add_stratify_flag, add_image_training_flags},
       {add_sentence_flags, add_text_training_flags, add_translator_flags, add_beam_flag});

  fill(begin("eval", "Print a model's loss, and its accuracy or BLEU", "--weights runs/photos --data photos/"),
       {add_data_flags, add_held_out_flag, add_split_seed_flag, add_worker_flags},
       {add_size_flag, add_picture_flags, add_label_flags, add_names_flag, add_stratify_flag, add_review_flags},
       {add_sentence_flags, add_beam_flag});

  Group& predict = fill(begin("predict", "Print the likeliest classes of each image", "--weights runs/photos cat.jpg"),
                        {add_encoding_flag}, {add_size_flag, add_picture_flags, add_names_flag}, {});
  predict.get_option("--batch-size")->description("Images at a time [32; 128 for the CIFAR networks]");
  predict.add_option("images", s.images.files, "Image files, or folders of them")->required();
  predict.add_option("--top", s.images.top, "Classes for each image")
      ->transform(whole(1, billion))
      ->capture_default_str();
  predict.add_flag("--csv", s.output.csv, "Print a table, with a row for each image")->excludes("--json");

  Group& translate = fill(begin("translate", "Translate each line of a file", "--weights runs/de-en --beam 5 news.de"),
                          {add_encoding_flag}, {}, {add_beam_flag});
  translate.get_option("--weights")->required()->description("A run's folder, or its safetensors file");
  translate.get_option("--batch-size")->description("Sentences at a time [64]");
  translate.add_option("file", s.text.file, "[standard input]");
  hide(translate, {"--model", "--autotune"});

  Group& out = fill(begin("export", "Write an image model as an ONNX file", "--weights runs/photos --out photos.onnx"),
                    {add_encoding_flag}, {add_size_flag, add_preprocessing_flags, add_names_flag}, {});
  out.add_option("--out", s.output.file, "NAME.onnx")->required();
  out.add_flag("--with-preprocessing", s.output.with_preprocessing,
               "The graph takes uint8 pictures of any size, and prepares them itself");
  hide(out, {"--batch-size", "--device", "--precision", "--autotune"});

  Group& compare = begin("compare", "Print how runs differ, beside their best scores", "runs/a runs/b --out both.svg");
  compare.add_option("runs", s.output.runs, "Their folders")->required();
  compare.add_option("--out", s.output.file, "NAME.svg, for their curves in one picture");
  add_last_flags(compare, line);
  hide(compare, {"--device", "--precision", "--autotune", "--threads"});

  allow_lists(fill(begin("bench", "Time training steps", "--model resnet18,resnet50 --batch-size 16,32"),
                   {add_data_flags, add_optimizer_flags, add_memory_flags, add_worker_flags, add_bench_flags},
                   {add_size_flag, add_picture_flags, add_label_flags, add_image_training_flags},
                   {add_sentence_flags, add_translator_flags}),
              s);

  Group& info = fill(begin("info", "Describe this build and machine, a model, or how --data is read", "--data photos/"),
                     {add_source_flags, add_validation_flag},
                     {add_size_flag, add_label_flags, add_background_flag, add_bad_files_flag},
                     {add_sentence_flags, add_translator_flags});
  hide(info, {"--autotune"});

  Group& check = begin("check", "Compare every kernel and model on a GPU with the CPU", "--precision bf16");
  check.add_option("--model", s.model.name, "Only this model's training steps");
  add_worker_flags(check, s);
  add_last_flags(check, line);
  check.get_option("--precision")->description("[each in turn]");

  begin("compat", "Run a replaced TensorFlow script, with its flags and log lines", "");  // compat/ parses it
}

}  // namespace spool::app

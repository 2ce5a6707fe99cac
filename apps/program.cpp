// Picks the command, prepares the machine for it, and turns exceptions into messages and exit statuses.
#include <spool/apps/program.hpp>

#include <fmt/format.h>

#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/compat/compat.hpp>
#include <spool/core/io/file_system.hpp>

namespace spool::app {
namespace {

struct Command {
  const char *name, *summary, *example;
  int (*run)(Job&);
  bool shares_work = false;    // between workers
  std::string arguments = {};  // in the help; "..." takes several, and "[...]" may be left out
};

// clang-format off
const Command commands[] = {
    {"train", "Train a model", "photos/", train, true, "[DATA]"},
    {"eval", "Print a model's loss, and its accuracy or BLEU", "--weights runs/photos photos/", eval, true, "[DATA]"},
    {"predict", "Print the likeliest classes of image files, or of folders of them", "--weights runs/photos cat.jpg", predict, false, "IMAGE..."},
    {"embed", "Write the features of image files as a NumPy array", "--weights facebook/dinov2-small photos/ --out photos.npy", embed, false, "IMAGE..."},
    {"translate", "Translate each line of a file, or of standard input", "--weights runs/de-en --beam 5 news.de", translate, false, "[FILE]"},
    {"export", "Write an image model as an ONNX file", "--weights runs/photos --out photos.onnx", export_model},
    {"compare", "Print how runs differ, beside their best scores", "runs/a runs/b --out both.svg", compare, false, "RUN..."},
    {"bench", "Time training steps; --model, --batch-size and --precision take lists", "--model resnet18,resnet50 --batch-size 16,32", bench, true},
    {"info", "Describe this build and machine, a model, or how data is read", "photos/", info, false, "[DATA]"},
    {"check", "Compare every kernel and model on a GPU with the CPU", "--precision bf16", check, true},
    {"compat", "Run a replaced TensorFlow script, with its flags and log lines", "", nullptr}};
// clang-format on

std::string overview() {
  std::string text =
      "spool trains, evaluates and times neural networks.\nUsage: spool COMMAND [FLAGS], spool COMMAND --help, or "
      "spool --version\n";
  for (const Command& command : commands) text += fmt::format("\n  {:<11}{}", command.name, command.summary);
  return text + "\n\nExample: spool train photos/";
}

const Command& command_named(const std::string& name) {
  Words names;
  for (const Command& command : commands) {
    if (names.emplace_back(command.name) == name) return command;
  }
  throw Error("there is no command '" + name + "'." + suggestion(name, names) + "\nSee `spool --help`.");
}

/// With --model, it leaves out the flags for the other kind of model.
std::string help_for(const Command& command, const Words& words, const Words& models) {
  const auto model = std::find(words.begin(), words.end() - 1, "--model");
  const Medium medium = model == words.end() - 1 ? Medium::any
                        : wording::lowercase(model[1]) == "seq2seq" || wording::lowercase(model[1]) == "transformer"
                            ? Medium::text
                            : Medium::images;
  const Words own = flags_of(command.name);
  return fmt::format(
      "{}\nUsage: spool {} [FLAGS] {}{}{}\n\nExample: spool {} {}", command.summary, command.name, command.arguments,
      flags_help(command.name, medium),
      std::count(own.begin(), own.end(), "model") > 0 ? "\n\nModels: " + wording::first_few(models, 1000) : "",
      command.name, command.example);
}

void require_arguments(const Command& command, const Words& given) {
  const size_t most = command.arguments.empty() || command.arguments == "[DATA]" ? 0
                      : command.arguments.ends_with("...")                       ? SIZE_MAX
                                                                                 : 1;
  if (given.size() > most)
    throw Error(fmt::format("'{}' belongs to no flag. Quote a path that has spaces.\nSee `spool {} --help`.",
                            given[most], command.name));
  if (given.empty() && most > 1)
    throw Error(fmt::format("{0} needs {1}\nSee `spool {0} --help`.", command.name, command.arguments));
  if (std::count(given.begin(), given.end(), "") > 0)
    throw Error(fmt::format("{} was given an empty value.", command.name));
}

std::string as_flag(std::string_view option, const std::string& value) {
  std::string flag = "--" + std::string(option);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return value.empty() ? flag : flag + " " + shell_word(value);
}

void require_usable(const Settings& settings, Precision precision, bool trains) {
  const Device device = settings.fit.device;
  if (precision == Precision::int8 && trains)
    throw Error(
        "--precision int8 is for inference: predict, eval, embed, translate and bench --inference. Train in fp32 or "
        "bf16.");
  if (precision == Precision::int8 && device.is_cuda()) throw Error("--precision int8 needs --device cpu.");
  if (device == Device::cpu()) {
    if (!supports(device, precision))
      throw Error(fmt::format("--precision {} needs a GPU: the CPU computes in fp32 or bf16.", to_string(precision)));
    if (settings.autotune) throw Error("--autotune needs a GPU.");
    if (settings.fit.cuda_graph) throw Error("--cuda-graph needs a GPU.");
  }
  synchronize(device);  // throws if it cannot be used
  if (!supports(device, precision))
    throw Error(
        fmt::format("--precision {} needs a GPU of compute capability 8.0 or more. Use fp16.", to_string(precision)));
}

/// Adds what the library's options take from the machine and the workers.
void complete(Settings& settings, const Workers& workers) {
  tasks::FitOptions& fit = settings.fit;
  fit.workers = &workers;
  fit.on_skipped = note_from_any_worker;
  settings.task.weights.on_download = training::Progress::show_download;
  settings.task.synthetic.batch_size = fit.batch_size;
  settings.task.synthetic.batches_per_step = fit.accumulate * workers.count();
  if (fit.loader_threads > 0) return;
  // The loader has the cores to itself unless the CPU trains. Over a network, its threads mostly wait.
  const bool alone = settings.input_only || fit.device != Device::cpu();
  fit.loader_threads = std::max(alone ? std::min(thread_count(), 32) : data::default_loader_threads(),
                                is_local(settings.task.data) ? 1 : 16);
}

/// `workers` outlive this, so that a failure can be told to them.
int run_words(const Words& words, const Additions& own_models, std::optional<Workers>& workers) {
  const auto print = [](const std::string& text) { return print_result(false, {}, text), 0; };
  if (words.size() < 2) throw Error("name a command.\n" + overview());
  if (words[1] == "--help" || words[1] == "-h") return print(overview());
  if (words[1] == "--version") return print("spool " + version());

  compat::Invocation call{.words = {words.begin() + 1, words.end()}};
  if (words[1] == "compat") call = compat::translate({words.begin() + 2, words.end()});
  if (call.finished) return 0;
  const Command& command = command_named(call.words[0]);
  const auto asks_for_help = [](const std::string& word) { return word == "--help" || word == "-h"; };
  if (std::any_of(call.words.begin(), std::find(call.words.begin(), call.words.end(), "--"), asks_for_help))
    return print(help_for(command, call.words, own_models.model_names()));

  CommandLine line = parse_command_line(command.name, {call.words.begin() + 1, call.words.end()}, call.defaults);
  Settings& settings = line.settings;
  require_arguments(command, settings.arguments);
  settings.images.models = own_models.images;
  settings.text.models = own_models.text;
  const Words own = flags_of(command.name);
  const bool has_device = std::count(own.begin(), own.end(), "device") > 0;
  if (has_device)
    settings.fit.device = settings.device                         ? *settings.device
                          : command.run == check                  ? Device::cuda()
                          : settings.precision == Precision::int8 ? Device::cpu()
                                                                  : Device::best();
  if (has_lists(line)) return bench_table(line);

  const bool launches = must_launch(settings);
  if (!launches) join_workers(workers, line, command.shares_work);
  if (!call.defaults.empty() && !is_own_worker()) compat::explain(call, words[0], line);
  if (launches) return launch_workers(settings, words);

  const Precision precision = settings.precision.value_or(Precision::fp32);
  const bool trains = command.run == train || command.run == check || (command.run == bench && !settings.inference);
  if (has_device && command.run != info)
    training::together(*workers, [&] { require_usable(settings, precision, trains); });
  const PrecisionScope scope(precision);
  set_autotune(settings.autotune);
  if (settings.threads) set_thread_count(*settings.threads);
  for (const std::string& plugin : settings.plugins) load_file_system_plugin(plugin);
  complete(settings, *workers);
  call.reporter->prepare(settings.json, settings.warmup, workers->count());
  Job job{line, settings, own_models, *workers, *call.reporter};
  return command.run(job);
}

int run(int argc, char** argv, const Additions& own_models) {
  wording::spell_options(as_flag);
  std::optional<Workers> workers;
  try {
    return run_words({argv, argv + argc}, own_models, workers);
  } catch (const Error& error) {
    return give_up(workers, error, 2, error.what());
  } catch (const std::bad_alloc& error) {
    return give_up(workers, error, 1, "out of memory. Use a smaller --batch-size.");
  } catch (const std::exception& error) {
    return give_up(workers, error, 1, error.what());
  }
}

}  // namespace
}  // namespace spool::app

int spool::program::run(int argc, char** argv, const nn::ImageModels& models, const nn::TextModels& translators) {
  return app::run(argc, argv, {models, translators});
}

int spool::program::run(int argc, char** argv, const std::string& model, const tasks::MakeTask& make) {
  return app::run(argc, argv, {.task_model = model, .make_task = make});
}

// Picks the command, prepares the machine for it, and turns exceptions into messages and exit statuses.
#include <spool/apps/program.hpp>

#include <fmt/format.h>

#include <map>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/compat/compat.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/loader.hpp>

namespace spool::app {
namespace {

struct Command {
  int (*run)(const Job&);
  bool shares_work = true;  // between workers
  bool computes = true;     // on the device, which must therefore be there
};

Command command_named(const std::string& name) {
  const std::map<std::string, Command> commands{
      {"train", {.run = train}},
      {"eval", {.run = eval}},
      {"bench", {.run = bench}},
      {"check", {.run = check}},
      {"predict", {.run = predict, .shares_work = false}},
      {"translate", {.run = translate, .shares_work = false}},
      {"export", {.run = export_model, .shares_work = false, .computes = false}},
      {"compare", {.run = compare, .shares_work = false, .computes = false}},
      {"info", {.run = info, .shares_work = false, .computes = false}}};
  return commands.at(name);
}

/// The loader has the cores to itself unless the CPU trains. Over a network, its threads mostly wait.
int usual_loader_threads(const Settings& settings) {
  const bool alone = settings.bench.input_only || settings.machine.device != Device::cpu();
  return std::max(alone ? std::min(thread_count(), 32) : data::default_loader_threads(),
                  is_local(settings.data.path) ? 1 : 16);
}

void require_usable(const MachineSettings& machine, Precision precision) {
  if (machine.device == Device::cpu()) {
    if (!supports(machine.device, precision))
      throw Error(fmt::format("--precision {} needs a GPU: the CPU computes in fp32 or bf16.", to_string(precision)));
    if (machine.autotune) throw Error("--autotune needs a GPU.");
    if (machine.cuda_graph.value_or(false)) throw Error("--cuda-graph needs a GPU.");
  }
  synchronize(machine.device);  // throws if it cannot be used
  if (!supports(machine.device, precision)) {
    throw Error(
        fmt::format("--precision {} needs a GPU of compute capability 8.0 or more. Use fp16.", to_string(precision)));
  }
}

/// `workers` outlive this, so that a failure can be told to them.
int run_words(const Words& words, const nn::ImageModels& models, std::optional<Workers>& workers) {
  compat::Invocation call{.words = {words.begin() + 1, words.end()}};
  if (words.size() > 1 && words[1] == "compat") call = compat::translate({words.begin() + 2, words.end()});
  if (call.finished) return 0;
  std::optional<CommandLine> line = parse_command_line(call.words, call.defaults, model_names(models));
  if (!line) return 0;
  Settings& settings = line->settings;
  const Command command = command_named(line->command);
  if (!settings.bench.lists.empty()) return bench_table(settings, line->words);

  const bool launches = must_launch(settings.cluster);
  if (!launches) join_workers(workers, *line, command.shares_work);
  if (!call.defaults.empty() && !is_own_worker()) compat::explain(call, words[0], *line);
  if (launches) return launch_workers(settings.cluster, words);

  const MachineSettings& machine = settings.machine;
  const Precision precision = machine.precision.value_or(Precision::fp32);
  if (command.computes) training::together(*workers, [&] { require_usable(machine, precision); });
  const PrecisionScope scope(precision);
  set_autotune(machine.autotune);
  if (machine.threads) set_thread_count(*machine.threads);
  if (settings.data.loader_threads == 0) settings.data.loader_threads = usual_loader_threads(settings);
  for (const std::string& plugin : machine.plugins) load_file_system_plugin(plugin);
  call.reporter->prepare(settings, workers->count());
  return command.run({settings, line->config, models, *workers, *call.reporter});
}

}  // namespace
}  // namespace spool::app

int spool::program::run(int argc, char** argv, const nn::ImageModels& models) {
  std::optional<Workers> workers;
  try {
    return app::run_words({argv, argv + argc}, nn::image_models(models), workers);
  } catch (const data::BadSample& error) {
    return app::give_up(workers, error, 2, error.what() + std::string(" Fix the file, or pass --bad-files skip."));
  } catch (const Error& error) {
    return app::give_up(workers, error, 2, error.what());
  } catch (const std::bad_alloc& error) {
    return app::give_up(workers, error, 1, "out of memory. Use a smaller --batch-size.");
  } catch (const std::exception& error) {
    return app::give_up(workers, error, 1, error.what());
  }
}

// The spool program: picks the command, and turns exceptions into messages and exit statuses.
#include <map>
#include <spool/apps/command_line.hpp>
#include <spool/apps/commands.hpp>
#include <spool/apps/compat/compat.hpp>
#include <spool/apps/team.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/loader.hpp>

namespace spool::app {
namespace {

/// The loader has the cores to itself unless the CPU trains. Over a network, its threads mostly wait.
int usual_loader_threads(const Settings& settings) {
  const bool alone = settings.input_only || settings.device != Device::cpu();
  return std::max(alone ? std::min(thread_count(), 32) : data::default_loader_threads(),
                  is_local(settings.data) ? 1 : 16);
}

void require_usable_device(const Settings& settings, Precision precision) {
  if (settings.device == Device::cpu() && precision != Precision::fp32)
    throw Error(detail::text("--precision ", precision, " needs a GPU: the CPU computes only in fp32."));
  if (settings.device == Device::cpu() && settings.autotune) throw Error("--autotune needs a GPU.");
  if (settings.device == Device::cpu() && settings.cuda_graph) throw Error("--cuda-graph needs a GPU.");
  synchronize(settings.device);  // throws if it cannot be used
  if (!supports(settings.device, precision))
    throw Error(detail::text("--precision ", precision, " needs a GPU of compute capability 8.0 or more. Use fp16."));
}

int run(const std::vector<std::string>& words) {
  compat::Invocation call{.words = {words.begin() + 1, words.end()}};
  if (words.size() > 1 && words[1] == "compat") call = compat::translate({words.begin() + 2, words.end()});
  std::optional<Settings> settings = call.finished ? std::nullopt : parse_command_line(call.words, call.defaults);
  if (!settings) return 0;
  const bool launched =
      Workers::launched() > 1 || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;  // one task of srun may launch
  const bool launches = !launched && (settings->workers > 1 || !settings->hosts.empty());
  if (!launches) join_team(*settings);
  if (!call.defaults.empty() && std::getenv("SPOOL_LAUNCHED") == nullptr) compat::explain(call, words[0], *settings);
  if (launches) return launch_workers(*settings, words);

  const Precision precision = settings->precision.value_or(Precision::fp32);
  if (settings->command != "info") on_every_worker([&] { require_usable_device(*settings, precision); });
  const PrecisionScope scope(precision);
  set_autotune(settings->autotune);
  if (settings->threads) set_thread_count(*settings->threads);
  if (settings->loader_threads == 0) settings->loader_threads = usual_loader_threads(*settings);
  for (const std::string& plugin : settings->plugins) load_file_system_plugin(plugin);
  if (settings->command == "train") return train(*settings, *call.reporter);
  if (settings->command == "bench") return bench(*settings, *call.reporter);
  const std::map<std::string, int (*)(const Settings&)> commands{
      {"eval", eval}, {"predict", predict}, {"translate", translate}, {"info", info}, {"check", check}};
  return commands.at(settings->command)(*settings);
}

}  // namespace
}  // namespace spool::app

int main(int argc, char** argv) {
  using spool::app::leave_team;
  try {
    return leave_team(spool::app::run({argv, argv + argc}));
  } catch (const spool::data::BadSample& error) {
    return leave_team(2, error.what() + std::string(" Fix the file, or pass --bad-files skip."));
  } catch (const spool::Error& error) {
    return leave_team(2, error.what());
  } catch (const std::bad_alloc&) {
    return leave_team(1, "out of memory. Use a smaller --batch-size.");
  } catch (const std::exception& error) {
    return leave_team(1, error.what());
  }
}

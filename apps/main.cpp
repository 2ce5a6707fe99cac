// The spool program: picks the command, and turns exceptions into messages and exit statuses.
#include <map>
#include <spool/apps/commands.hpp>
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
  synchronize(settings.device);  // throws if it cannot be used
  const bool for_ampere = precision == Precision::bf16 || precision == Precision::tf32;
  if (for_ampere && find_gpus().devices.at(settings.device.index()).capability < 80)
    throw Error(detail::text("--precision ", precision, " needs a GPU of compute capability 8.0 or more. Use fp16."));
}

int run(const std::vector<std::string>& words) {
  std::optional<Settings> settings = parse_command_line({words.begin() + 1, words.end()});
  if (!settings) return 0;
  const bool launched =
      Workers::launched() > 1 || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;  // one task of srun may launch
  if (!launched && (settings->workers > 1 || !settings->hosts.empty())) return launch_workers(*settings, words);
  join_team(*settings);
  const Precision precision = settings->precision.value_or(Precision::fp32);
  together([&] {
    if (settings->command != "info") require_usable_device(*settings, precision);  // info only describes
    return nullptr;
  });
  const PrecisionScope scope(precision);
  set_autotune(settings->autotune);
  if (settings->threads) set_thread_count(*settings->threads);
  if (settings->loader_threads == 0) settings->loader_threads = usual_loader_threads(*settings);
  for (const std::string& plugin : settings->plugins) load_file_system_plugin(plugin);
  const std::map<std::string, int (*)(const Settings&)> commands{
      {"train", train}, {"eval", eval}, {"predict", predict}, {"translate", translate},
      {"bench", bench}, {"info", info}, {"check", check}};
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

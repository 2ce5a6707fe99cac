// spool bench with lists. Each row is a process of its own, so that its peak memory and its first step are its own, and
// a batch that does not fit ends only that row.
#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <spool/apps/commands/commands.hpp>
#include <spool/core/workers.hpp>

namespace spool::app {
namespace {

bool is_list(const Setting& setting) {
  return setting.values.size() > 1 &&
         (setting.name == "model" || setting.name == "batch-size" || setting.name == "precision");
}

/// The same line with one value of each list. The model changes slowest, and the precision fastest.
std::vector<CommandLine> rows_of(const CommandLine& line) {
  std::vector<CommandLine> rows{line};
  for (const char* name : {"model", "batch-size", "precision"}) {
    for (size_t i = 0; i < line.given.size(); ++i) {
      if (line.given[i].name != name) continue;
      if (rows.size() * line.given[i].values.size() > 10'000)
        throw Error("a table of bench may have up to 10,000 rows.");
      for (const CommandLine& row : std::exchange(rows, {})) {
        for (const std::string& value : line.given[i].values) rows.emplace_back(row).given[i].values = {value};
      }
    }
  }
  return rows;
}

/// Runs one row and returns its JSON. A row that fails prints its own error, and gives its choice and exit "status".
Json measure(const CommandLine& row) {
  std::string command = "exec " + shell_word(std::filesystem::read_symlink("/proc/self/exe"));
  for (const std::string& word : row.words()) command += " " + shell_word(word);
  if (!row.settings.json) command += " --json";
  std::FILE* pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c): every word is quoted
  if (pipe == nullptr) throw std::system_error(errno, std::generic_category(), "cannot start a benchmark");
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int ending = pclose(pipe), status = WIFEXITED(ending) ? WEXITSTATUS(ending) : 128 + WTERMSIG(ending);
  if (status == 0) return Json::parse(output);
  Json failure{{"status", status}};
  for (const Setting& setting : row.given) {
    if (setting.name == "model" || setting.name == "precision") failure[setting.name] = setting.values[0];
    if (setting.name == "batch-size") failure["batch_size"] = whole_number(setting.values[0], 1, billion);
  }
  return failure;
}

Words row_of(const Json& result, const Settings& settings) {
  const auto figure = [&](const char* key, int digits, double factor = 1) {
    return result.contains(key) ? fmt::format("{:.{}f}", factor * result[key].get<double>(), digits) : "-";
  };
  return {result.value("model", "-"),
          result.value("precision", "fp32"),
          figure("batch_size", 0),
          result.contains("status") ? "failed" : figure("samples_per_second", 1),
          figure("step_seconds", 4),
          figure("spread", 0, 100),
          figure(settings.fit.device.is_cuda() ? "peak_tensor_mib" : "peak_rss_mib", 0)};
}

}  // namespace

bool has_lists(const CommandLine& line) { return std::any_of(line.given.begin(), line.given.end(), is_list); }

int bench_table(const CommandLine& line) {
  const Settings& settings = line.settings;
  if (Workers::launched() > 1) throw Error("bench takes no lists under a launcher. Start the workers with --workers.");
  if (settings.profile && !settings.json) throw Error("--profile takes no lists, except with --json.");
  std::vector<Words> rows{{"model", "precision", "batch", "samples/s", "s a step", "spread, %", "peak MiB"}};
  std::string heading;
  int worst = 0;
  const std::vector<CommandLine> choices = rows_of(line);
  for (const CommandLine& choice : choices) {
    note(fmt::format("benchmark {} of {}", rows.size(), choices.size()));
    const Json result = measure(choice);
    if (settings.json) print_result(settings.json, result, "");
    rows.push_back(row_of(result, settings));
    worst = std::max(worst, result.value("status", 0));
    if (result.contains("status")) continue;
    heading = fmt::format("{} on {}; data: {}; spool {}\n", result["mode"].get<std::string>(),
                          result[result["gpu"].is_null() ? "processor" : "gpu"].get<std::string>(),
                          result["data"].get<std::string>(), version());
  }
  if (!settings.json) print_result(settings.json, {}, heading + table_text(rows, 2));
  return worst <= 2 ? worst : 1;  // a row that a signal ended is an ordinary failure
}

}  // namespace spool::app

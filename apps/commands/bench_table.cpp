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

/// Each has a value for every flag that has a list. The last flag changes fastest.
using Choice = std::map<std::string, std::string>;

std::vector<Choice> choices_of(const BenchSettings& bench) {
  std::vector<Choice> choices(1);
  for (const auto& [flag, values] : bench.lists) {
    if (choices.size() * values.size() > 10'000) throw Error("a table of bench may have up to 10,000 rows.");
    std::vector<Choice> longer;
    for (const Choice& choice : choices) {
      for (const std::string& value : values) longer.emplace_back(choice)[flag] = value;
    }
    choices = std::move(longer);
  }
  return choices;
}

/// The same command line, with one value in place of each list.
std::string command_for(const Words& words, const Choice& choice) {
  std::string command = "exec " + shell_word(std::filesystem::read_symlink("/proc/self/exe"));
  for (size_t i = 0; i < words.size(); ++i) {
    if (choice.contains(words[i])) {
      ++i;  // its list is the next word
    } else if (!choice.contains(words[i].substr(0, words[i].find('=')))) {
      command += " " + shell_word(words[i]);
    }
  }
  for (const auto& [flag, value] : choice) command += " " + shell_word(fmt::format("{}={}", flag, value));
  return command + " --json";
}

/// Runs one row and returns its JSON. A row that fails prints its own error, and gives its choice and exit "status".
Json measure(const Words& words, const Choice& choice) {
  std::FILE* pipe = popen(command_for(words, choice).c_str(), "r");  // NOLINT(cert-env33-c): every word is quoted
  if (pipe == nullptr) throw std::system_error(errno, std::generic_category(), "cannot start a benchmark");
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int ending = pclose(pipe), status = WIFEXITED(ending) ? WEXITSTATUS(ending) : 128 + WTERMSIG(ending);
  if (status == 0) return Json::parse(output);
  Json failure{{"status", status}};
  if (choice.contains("--model")) failure["model"] = choice.at("--model");
  if (choice.contains("--batch-size")) failure["batch_size"] = std::stoll(choice.at("--batch-size"));
  if (choice.contains("--precision")) failure["precision"] = choice.at("--precision");
  return failure;
}

Words row_of(const Json& result, const Settings& settings) {
  const auto figure = [&](const char* key, int digits, double factor = 1) {
    return result.contains(key) ? fmt::format("{:.{}f}", factor * result[key].get<double>(), digits) : "-";
  };
  return {result.value("model", settings.model.name),
          result.value("precision", to_string(settings.machine.precision.value_or(Precision::fp32))),
          figure("batch_size", 0),
          result.contains("status") ? "failed" : figure("samples_per_second", 1),
          figure("step_seconds", 4),
          figure("spread", 0, 100),
          figure(settings.machine.device.is_cuda() ? "peak_tensor_mib" : "peak_rss_mib", 0)};
}

}  // namespace

int bench_table(const Settings& settings, const Words& words) {
  if (Workers::launched() > 1) throw Error("bench takes no lists under a launcher. Start the workers with --workers.");
  if (settings.bench.profile && !settings.output.json) throw Error("--profile takes no lists, except with --json.");
  std::vector<Words> rows{{"model", "precision", "batch", "samples/s", "s a step", "spread, %", "peak MiB"}};
  std::string heading;
  int worst = 0;
  const std::vector<Choice> choices = choices_of(settings.bench);
  for (const Choice& choice : choices) {
    note(fmt::format("benchmark {} of {}", rows.size(), choices.size()));
    const Json result = measure(words, choice);
    if (settings.output.json) print_result(settings.output, result, "");
    rows.push_back(row_of(result, settings));
    worst = std::max(worst, result.value("status", 0));
    if (result.contains("status")) continue;
    heading = fmt::format("{} on {}; data: {}; spool {}\n", result["mode"].get<std::string>(),
                          result[result["gpu"].is_null() ? "processor" : "gpu"].get<std::string>(),
                          result["data"].get<std::string>(), version());
  }
  if (!settings.output.json) print_result(settings.output, {}, heading + table_text(rows, 2));
  return worst <= 2 ? worst : 1;  // a row that a signal ended is an ordinary failure
}

}  // namespace spool::app

// spool compare: the settings in which runs differ, beside their best scores.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <set>
#include <spool/apps/commands/commands.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/training/history.hpp>
#include <spool/training/run_folder.hpp>

namespace spool::app {
namespace {

/// A program's own Trainer writes no config.
Json settings_of(const std::string& folder) {
  const std::string path = join_path(folder, training::RunFolder::config);
  Json settings = Json::object();
  for (const Setting& setting : file_system(path).size(path) ? read_config(path).settings : std::vector<Setting>())
    settings[setting.name] = fmt::format("{}", fmt::join(setting.values, ","));
  return settings;
}

/// Those of the best validation; without one, the last training loss.
Json result_of(const std::string& folder, const training::History& run, Json settings) {
  Json result{{"run", run.name}, {"settings", std::move(settings)}};
  const auto whole = [](const training::Record& record, const char* key) {
    return std::llround(std::clamp(record.find(key).value_or(0), 0.0, 1e18));
  };
  for (const training::Record& record : run.records) {
    result.update({{"steps", whole(record, "step")}, {"epochs", whole(record, "epoch")}});
    if (record.find("loss")) result["loss"] = *record.find("loss");
  }
  const std::string best = join_path(folder, training::RunFolder::best);  // a run that has stopped validating has none
  if (run.best() == nullptr || !file_system(best).size(best)) return result;
  result["best_epoch"] = whole(*run.best(), "epoch");
  for (const auto& [key, value] : run.best()->figures) {
    if (key.starts_with("val_")) result[key] = value;
  }
  return result;
}

/// Of all these objects, in the order of their first use.
Words keys_of(const std::vector<Json>& objects) {
  Words keys;
  std::set<std::string> seen;
  for (const Json& object : objects) {
    for (const auto& entry : object.items()) {
      if (seen.insert(entry.key()).second) keys.push_back(entry.key());
    }
  }
  return keys;
}

/// 1e-3 is 0.001.
bool same_value(const std::string& a, const std::string& b) {
  const Json first = Json::parse(a.substr(0, 40), nullptr, false);
  return a == b || (first.is_number() && a.size() < 40 && b.size() < 40 && first == Json::parse(b, nullptr, false));
}

std::string cell_of(const Json& result, const std::string& key) {
  if (!result.contains(key)) return "-";
  if (result[key].is_number_integer()) return result[key].dump();
  const double value = result[key];
  return key.ends_with("accuracy") ? fmt::format("{:.2f}%", 100 * value)
                                   : fmt::format("{:.{}f}", value, key.ends_with("loss") ? 4 : 2);
}

}  // namespace

int compare(Job& job) {
  const Settings& output = job.settings;
  if (!output.file.empty()) {
    if (!wording::lowercase(without_secrets(output.file)).ends_with(".svg"))
      throw Error(fmt::format("--out {} must end in .svg.", without_secrets(output.file)));
    Words inputs;
    for (const std::string& folder : output.arguments) inputs.push_back(join_path(folder, training::RunFolder::curves));
    require_replaceable(output, inputs, training::curves_mark);
  }
  std::vector<training::History> runs;
  std::vector<Json> settings;
  for (const std::string& folder : output.arguments) {
    runs.push_back(training::read_history(folder));
    if (runs.back().records.empty()) throw Error(folder + " has no metrics that can be read. Leave it out.");
    settings.push_back(settings_of(folder));
  }
  for (const std::string& name : keys_of(settings)) {
    const std::string first = settings[0].value(name, "");
    if (!std::all_of(settings.begin(), settings.end(),
                     [&](const Json& own) { return same_value(first, own.value(name, "")); }))
      continue;
    for (Json& own : settings) own.erase(name);
  }
  std::vector<Json> results;
  for (size_t i = 0; i < runs.size(); ++i) results.push_back(result_of(output.arguments[i], runs[i], settings[i]));

  const Words differing = keys_of(settings);
  Words figures = keys_of(results);
  std::erase_if(figures, [](const std::string& key) {
    return key == "run" || key == "settings" || key == "steps" || key == "val_top5";
  });
  std::vector<Words> rows{{"run"}};
  for (const std::string& name : differing) rows[0].push_back("--" + name);
  rows[0].insert(rows[0].end(), figures.begin(), figures.end());
  for (const Json& result : results) {
    Words& row = rows.emplace_back(1, result["run"].get<std::string>());
    for (const std::string& name : differing) row.push_back(result["settings"].value(name, "-"));
    for (const std::string& key : figures) row.push_back(cell_of(result, key));
    if (output.json) print_result(output.json, result, "");
  }
  if (!output.json) print_result(output.json, {}, table_text(rows, 1 + differing.size()));
  if (!output.file.empty()) file_system(output.file).write(output.file, {training::draw_curves(runs)});
  return 0;
}

}  // namespace spool::app

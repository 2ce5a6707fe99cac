#include <spool/apps/cli/command_line.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>
#include <spool/training/run_folder.hpp>
#include <utility>

namespace spool::app {

using Place = std::vector<Setting>;
using wording::lowercase;

namespace {

bool is_among(const std::string& word, const Words& words) { return std::count(words.begin(), words.end(), word) > 0; }

/// A command's rows of the table.
struct Table {
  std::string command;
  std::vector<Flag> rows;

  Table(std::string name, Settings& settings) : command(std::move(name)), rows(flags(settings)) {
    std::erase_if(rows, [&](const Flag& flag) { return !flag.is_for(command); });
  }

  const Flag* find(const std::string& name) const {
    const auto found = std::find_if(rows.begin(), rows.end(), [&](const Flag& flag) { return flag.name == name; });
    return found != rows.end() ? &*found : nullptr;
  }
};

const Setting* find(const Place& place, const std::string& name) {
  const auto found =
      std::find_if(place.begin(), place.end(), [&](const Setting& setting) { return setting.name == name; });
  return found != place.end() ? &*found : nullptr;
}

std::string value_of(const Place& place, const std::string& name) {
  return find(place, name) != nullptr && !find(place, name)->values.empty() ? find(place, name)->values[0] : "";
}

Place read_words(const Table& table, const Words& words, Words& arguments) {
  Place typed;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") return arguments.insert(arguments.end(), word + 1, words.end()), typed;
    if (!word->starts_with('-') || *word == "-") {
      arguments.push_back(*word);
      continue;
    }
    const size_t equals = word->find('=');
    const std::string name = word->substr(0, equals).substr(word->starts_with("--") ? 2 : 1);
    const Flag* flag = word->starts_with("--") ? table.find(name) : nullptr;
    if (flag == nullptr) {
      throw Error(fmt::format("{0} has no flag {1}.{2}\nSee `spool {0} --help`.", table.command,
                              word->substr(0, equals), suggestion(name, flags_of(table.command), "--")));
    }
    const bool follows = word + 1 != words.end() && !word[1].starts_with("--");
    const bool bare = flag->value.shape.empty() || (!follows && !flag->value.if_bare.empty());
    if (equals == std::string::npos && !bare && !follows)
      throw Error(fmt::format("--{} needs a value: {}.", name, flag->value.shape));
    const std::string value = equals != std::string::npos ? word->substr(equals + 1) : bare ? "true" : *++word;
    if (value.empty())
      throw Error(fmt::format("--{} was given an empty value.", name));  // as by a shell variable that is not set
    const auto earlier =
        std::find_if(typed.begin(), typed.end(), [&](const Setting& setting) { return setting.name == name; });
    (earlier != typed.end() ? *earlier : typed.emplace_back(Setting{name, {}})).values.push_back(value);
  }
  return typed;
}

/// The file of --config. `--resume --out DIR` with no model takes the run's own, and in any case keeps its defaults.
Config read_file(const Place& typed, const Place& defaults) {
  for (const std::string& plugin :
       find(typed, "filesystem-plugin") != nullptr ? find(typed, "filesystem-plugin")->values : Words())
    load_file_system_plugin(plugin);  // the file may be on its file system
  const std::string path = value_of(typed, "config");
  Config config = path.empty() ? Config() : read_config(path);
  const auto said = [&](const char* name) {
    return value_of(typed, name) +
           (find(typed, name) != nullptr ? "" : value_of(config.settings, name) + value_of(defaults, name));
  };
  const std::string own = join_path(said("out"), training::RunFolder::config);
  if (!is_on(said("resume")) || said("out").empty() || !(file_system(own).size(own) > 0)) return config;
  if (path.empty() && said("model").empty() && said("weights").empty()) return read_config(own);
  if (file_system(own).read(own, 0, 200).starts_with(config_heading + std::string("format: 1\n"))) config.format = 1;
  return config;
}

bool excludes(const Table& table, const Setting& a, const Setting& b) {
  return is_among(a.name, split(table.find(b.name)->excludes, ' ')) ||
         is_among(b.name, split(table.find(a.name)->excludes, ' '));
}

bool cancels(const Table& table, const Setting& stronger, const Setting& weaker) {
  const bool limit =
      weaker.typed && (weaker.name == "steps" || weaker.name == "epochs");  // the run ends at the first of the two
  for (const std::string& condition : limit ? Words() : split(table.find(weaker.name)->yields_to, ' ')) {
    const Words sides = split(condition, '=');
    const auto is_listed = [&](const std::string& value) {
      return sides.size() == 1 || is_among(lowercase(value), split(sides[1], '|'));
    };
    if (sides[0] == stronger.name && std::all_of(stronger.values.begin(), stronger.values.end(), is_listed))
      return true;
  }
  return stronger.name == weaker.name || excludes(table, stronger, weaker);
}

/// Adds the settings of a weaker place, as far as those so far do not cancel them.
void add_weaker(const Table& table, const Place& weaker, CommandLine& line) {
  const Place stronger = line.given;
  for (Setting setting : weaker) {
    const Flag* flag = table.find(setting.name);
    if (flag == nullptr && setting.implied) continue;
    if (flag == nullptr || (setting.name == "config" && !setting.place.empty())) {
      throw Error(fmt::format("{}: {} has no setting '{}'.{}", setting.place, table.command, setting.name,
                              flag == nullptr ? suggestion(setting.name, flags_of(table.command)) : ""));
    }
    const bool lists = flag->value.takes_commas ||
                       (table.command == "bench" && is_among(setting.name, {"model", "batch-size", "precision"}));
    for (const std::string& value : lists ? std::exchange(setting.values, {}) : Words()) {
      for (const std::string& part : split(value, ',')) setting.values.push_back(part);
    }
    if ((setting.values.size() > 1 && !lists && !flag->value.repeats) ||
        std::ssize(setting.values) > most_values / 10) {
      throw Error(fmt::format("{}{}--{} takes {}.", setting.place, setting.place.empty() ? "" : ": ", setting.name,
                              lists || flag->value.repeats ? "up to 10,000 values" : "one value"));
    }
    const bool switches = flag->value.shape.empty() || !flag->value.if_bare.empty();
    if (switches && setting.values.size() == 1 && is_off(setting.values[0]))
      setting.values.clear();  // it still cancels its weaker self

    const auto is_stronger = [&](const Setting& other) {
      return other.values.empty() ? other.name == setting.name : cancels(table, other, setting);
    };
    if (std::any_of(stronger.begin(), stronger.end(), is_stronger)) {
      if (setting.typed && !setting.values.empty()) line.overruled.push_back(setting.place);
      continue;
    }
    for (const Setting& other : line.given) {
      if (!setting.values.empty() && !other.values.empty() && excludes(table, other, setting))
        throw Error(fmt::format("{}{}--{} excludes --{}.", setting.place, setting.place.empty() ? "" : ": ", other.name,
                                setting.name));
    }
    line.given.push_back(std::move(setting));
  }
}

void read_value(const Flag& flag, const Setting& setting, const std::string& value) {
  try {
    if (flag.value.shape.empty() && !is_on(value)) throw Error("'" + value + "' is neither true nor false.");
    flag.value.read(!flag.value.if_bare.empty() && value != "1" && is_on(value) ? flag.value.if_bare : value);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}{}--{}: {}", setting.place, setting.place.empty() ? "" : ": ", setting.name, error.what()));
  }
}

}  // namespace

CommandLine parse_command_line(const std::string& command, const Words& words, const std::vector<Setting>& defaults) {
  CommandLine line{command, {}, {}};
  const Table table(command, line.settings);
  Words& arguments = line.settings.arguments;
  Place typed = read_words(table, words, arguments);
  if (is_among(command, {"train", "eval", "info"}) && arguments.size() == 1 && !arguments[0].empty() &&
      find(typed, "data") == nullptr)
    typed.push_back({"data", std::exchange(arguments, {})});
  const Config config = read_file(typed, defaults);
  line.format = config.format;

  Place scripts_flags, scripts_own;
  for (const Setting& setting : defaults) (setting.typed ? scripts_flags : scripts_own).push_back(setting);
  for (const Place& place : {typed, scripts_flags, config.settings, scripts_own}) add_weaker(table, place, line);
  if (config.format == 1 || !defaults.empty()) add_weaker(table, first_defaults(line.given), line);
  std::erase_if(line.given, [](const Setting& setting) { return setting.values.empty() || setting.name == "config"; });
  for (const Setting& setting : line.given) {
    for (const std::string& value : setting.values) read_value(*table.find(setting.name), setting, value);
  }
  return line;
}

void CommandLine::keep_to(Medium medium, const std::string& model) {
  Settings unused;
  const Table table(command, unused);
  std::erase_if(given, [&](const Setting& setting) {
    const Medium own = table.find(setting.name)->medium;
    if (own == Medium::any || own == medium) return false;
    if (setting.implied) return true;
    throw Error(fmt::format("--{} is for {}, not for {}.", setting.name,
                            own == Medium::text ? "translators" : "the image models", model));
  });
}

std::vector<Setting> CommandLine::to_repeat() const {
  Settings unused;
  const Table table(command, unused);
  std::vector<Setting> stored;
  for (const Flag& flag : table.rows) {
    const Setting* setting = find(given, flag.name);
    if (setting == nullptr || (setting->implied && format == 1) ||
        is_among(flag.name, {"out", "overwrite", "resume", "time-limit", "json"}))
      continue;
    Words& values = stored.emplace_back(*setting).values;
    if (flag.value.stored) std::transform(values.begin(), values.end(), values.begin(), flag.value.stored);
  }
  return stored;
}

Words CommandLine::words() const {
  Settings unused;
  const Table table(command, unused);
  Words words{command};
  for (const Flag& flag : table.rows) {
    const Setting* setting = find(given, flag.name);
    if (setting == nullptr) continue;
    for (const std::string& value :
         flag.value.takes_commas ? Words{fmt::format("{}", fmt::join(setting->values, ","))} : setting->values) {
      const bool joined = value.starts_with('-');
      words.push_back("--" + flag.name + (joined ? "=" + value : ""));
      if (!joined && !flag.value.shape.empty()) words.push_back(value);
    }
  }
  if (!settings.arguments.empty()) words.emplace_back("--");
  words.insert(words.end(), settings.arguments.begin(), settings.arguments.end());
  return words;
}

std::string flags_help(const std::string& command, Medium medium) {
  Settings unused;
  const Table table(command, unused);
  std::string help;
  for (const auto& [group, heading] :
       {std::pair(Medium::any, "Options"), {Medium::images, "Images"}, {Medium::text, "Text"}}) {
    std::string lines;
    for (const Flag& flag : table.rows) {
      const std::string usage = fmt::format("--{} {}", flag.name, flag.value.shape);
      if (flag.medium == group)
        lines += fmt::format("\n  {:<30}{}{}", usage, usage.size() < 30 ? "" : "\n" + std::string(32, ' '), flag.help);
    }
    if (!lines.empty() && (group == Medium::any || medium == Medium::any || group == medium))
      help += fmt::format("\n\n{}:{}", heading, lines);
  }
  return help;
}

}  // namespace spool::app

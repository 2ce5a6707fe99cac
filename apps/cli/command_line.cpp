#include <spool/apps/cli/command_line.hpp>

#include <fmt/format.h>

#include <filesystem>
#include <spool/apps/cli/flags.hpp>
#include <spool/apps/report/output.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/training/run_folder.hpp>

namespace spool::app {
namespace {

using Given = std::multimap<std::string, std::string>;

bool among(const std::string& word, std::initializer_list<const char*> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

Words flag_names(const CLI::App& command, bool only_bare = false) {
  Words names;
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && (!only_bare || option->get_expected_max() == 0))
      names.push_back(option->get_single_name());
  }
  return names;
}

/// The flags among a command's words, each with the word that may be its value.
Given given_flags(const CLI::App& command, const Words& words) {
  Given given;
  for (size_t i = 1; i < words.size() && words[i] != "--"; ++i) {
    if (!words[i].starts_with("--")) continue;
    const size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals).substr(2);
    if (command.get_option_no_throw("--" + name) == nullptr) {
      throw Error(fmt::format("{0} has no flag --{1}.{2}\nSee `spool {0} --help`.", words[0], name,
                              suggestion(name, flag_names(command), "--")));
    }
    given.emplace(name, equals != std::string::npos ? words[i].substr(equals + 1)
                        : i + 1 < words.size()      ? words[i + 1]
                                                    : "");
  }
  return given;
}

bool stops_cropping(const Given& given) {
  std::string choices;
  for (auto [flag, end] = given.equal_range("augment"); flag != end; ++flag) choices += small_letters(flag->second);
  return !choices.empty() && choices.find("crop") == std::string::npos && choices.find("standard") == std::string::npos;
}

/// Whether a key of a config file belongs to a choice that a flag has overruled.
bool is_outdated(const std::string& key, const Given& given) {
  const auto is = [&](const char* flag, std::initializer_list<const char*> values) {
    return given.contains(flag) && among(CLI::detail::to_lower(given.find(flag)->second), values);
  };
  return (key == "milestones" && is("schedule", {"constant", "cosine"})) ||
         (key == "synthetic-batches" && given.contains("data")) ||
         (among(key, {"stratify", "split-seed"}) && given.contains("val-data")) ||
         (key == "patience" && is("val-data", {"none"})) || (key == "crop-scale" && stops_cropping(given)) ||
         (key == "epsilon" && is("optimizer", {"sgd"})) ||
         (among(key, {"momentum", "nesterov"}) && is("optimizer", {"adam", "adamw"})) ||
         (key == "nesterov" && is("optimizer", {"rmsprop"})) || (key == "workers" && given.contains("hosts")) ||
         (key == "hosts" && given.contains("workers")) || (key == "steps" && given.contains("epochs")) ||
         (key == "epochs" && given.contains("steps"));
}

/// The settings of --config. `--resume --out DIR` with no model takes the run's own file.
std::vector<Setting> settings_from_file(const Given& given, bool has_model) {
  const auto value = [&](const char* name) { return given.contains(name) ? given.find(name)->second : ""; };
  for (auto [plugin, end] = given.equal_range("filesystem-plugin"); plugin != end; ++plugin)
    load_file_system_plugin(plugin->second);  // the file may be on its file system
  std::string path = value("config");
  if (path.empty() && given.contains("resume") && !value("out").empty() && !has_model) {
    const std::string own = join_path(value("out"), training::RunFolder::config);
    if (file_system(own).size(own)) path = own;
  }
  return path.empty() ? std::vector<Setting>() : read_config(path);
}

/// Those that nothing `given` overrules.
std::vector<Setting> still_valid(std::vector<Setting> settings, const CLI::App& command, const Given& given) {
  std::erase_if(settings, [&](const Setting& setting) {
    const CLI::Option* option = command.get_option_no_throw("--" + setting.name);
    if (option == nullptr || among(setting.name, {"config", "help"})) {
      throw Error(fmt::format("{}: {} has no setting '{}'.{}", setting.place, command.get_name(), setting.name,
                              option == nullptr ? suggestion(setting.name, flag_names(command)) : ""));
    }
    const auto is_given = [&](const CLI::Option* other) { return given.contains(other->get_single_name()); };
    const auto rivals = option->get_excludes();
    const bool off = option->get_expected_max() == 0 && option->get_fnames().empty() && setting.values.size() == 1 &&
                     among(CLI::detail::to_lower(setting.values[0]), {"false", "no", "off", "0"});
    const bool limit =
        setting.typed && among(setting.name, {"steps", "epochs"});  // the run ends at the first of the two
    return off || is_given(option) || (!limit && is_outdated(setting.name, given)) ||
           std::any_of(rivals.begin(), rivals.end(), is_given);
  });
  return settings;
}

/// Leaves out the flags of the other kind of model.
void narrow_help(CLI::App& command, const std::string& model) {
  if (small_letters(model) == "seq2seq" && command.get_name() == "train")
    command.footer("Example: spool train --model seq2seq --data pairs.tsv --cased --subwords --out runs/de-en");
  for (CLI::Option* option : command.get_options()) {
    if (option->get_group() == (small_letters(model) == "seq2seq" ? image_heading : text_heading)) option->group("");
  }
}

/// As a person would type them.
Words as_flags(const std::vector<Setting>& settings, const CLI::App& command) {
  Words words;
  for (const Setting& setting : settings) {
    const bool bare = command.get_option("--" + setting.name)->get_expected_max() == 0;
    for (const std::string& value : setting.values) {
      const bool apart = !bare && !value.starts_with('-');
      words.push_back("--" + setting.name + (apart || (bare && value == "true") ? "" : "=" + value));
      if (apart) words.push_back(value);
    }
  }
  return words;
}

/// What was given, and the defaults that every model has. Paths become absolute, and lose their secrets.
std::vector<Setting> settings_to_repeat(const CLI::App& command) {
  std::vector<Setting> settings;
  for (const CLI::Option* option : command.get_options()) {
    Setting setting{option->get_single_name(), option->results()};
    if (among(setting.name, {"config", "out", "overwrite", "resume", "time-limit", "json"})) continue;
    const auto rivals = option->get_excludes();
    if (setting.values.empty() && option->get_group() == "Options" && !option->get_default_str().empty() &&
        std::none_of(rivals.begin(), rivals.end(), [](const CLI::Option* rival) { return rival->count() > 0; }))
      setting.values = {option->get_default_str()};
    const bool path = among(setting.name, {"data", "val-data", "source", "target", "val-source", "val-target",
                                           "weights", "label-file", "spill-dir", "filesystem-plugin"}) ||
                      (setting.name == "model" && !setting.values.empty() && names_onnx_file(setting.values[0]));
    for (std::string& value : setting.values) {
      const bool word = (setting.name.ends_with("data") || setting.name == "label-file") &&
                        among(value, {"synthetic", "fashion-mnist", "none"});
      value = path && !word && is_local(value) ? std::filesystem::absolute(value).string() : without_secrets(value);
    }
    if (!setting.values.empty()) settings.push_back(std::move(setting));
  }
  return settings;
}

}  // namespace

Words flags_of(const std::string& command, bool only_bare) {
  CommandLine unused;
  CLI::App program;
  add_commands(program, unused, {});
  return flag_names(*program.get_subcommand(command), only_bare);
}

std::optional<CommandLine> parse_command_line(Words words, std::vector<Setting> defaults, const Words& models) {
  CommandLine line;
  CLI::App program("spool trains, evaluates and times neural networks.", "spool");
  add_commands(program, line, models);
  std::vector<Setting> unspoken;  // what is not among the words
  if (!words.empty() && !words[0].starts_with('-')) {
    Words commands;
    for (const CLI::App* command : program.get_subcommands({})) commands.push_back(command->get_name());
    if (std::find(commands.begin(), commands.end(), words[0]) == commands.end())
      throw Error("there is no command '" + words[0] + "'." + suggestion(words[0], commands) + "\nSee `spool --help`.");
    const CLI::App& command = *program.get_subcommand(words[0]);
    Given given = given_flags(command, words);
    if (given.contains("help") && given.contains("model"))
      narrow_help(*program.get_subcommand(words[0]), given.find("model")->second);
    const auto admit = [&](const Setting& setting) {
      given.emplace(setting.name, setting.values.empty() ? "" : setting.values[0]);
    };
    const Given flags = given;
    const auto is_valid = [&](const Setting& setting, const Given& above) {
      return !still_valid({setting}, command, above).empty();
    };
    for (const Setting& setting : defaults) {
      if (setting.typed && is_valid(setting, flags)) admit(setting);
      if (setting.typed && !is_valid(setting, flags) && is_valid(setting, {})) line.overruled.push_back(setting.place);
    }
    unspoken = still_valid(
        settings_from_file(flags, flags.contains("model") || flags.contains("weights") || !defaults.empty()), command,
        given);
    std::for_each(unspoken.begin(), unspoken.end(), admit);
    std::erase_if(defaults, [&](const Setting& setting) { return !is_valid(setting, setting.typed ? flags : given); });
  }
  line.words = words;
  if (!defaults.empty()) {
    const Words flags = as_flags(defaults, *program.get_subcommand(words[0]));
    line.words.insert(line.words.begin() + 1, flags.begin(), flags.end());
  }
  // After the flags, since a list would take the words that follow it.
  words = line.words;
  auto end = std::find(words.begin(), words.end(), "--");
  for (const Setting& setting : unspoken) {
    for (const std::string& value : setting.values) end = words.insert(end, "--" + setting.name + "=" + value) + 1;
  }
  unspoken.insert(unspoken.end(), defaults.begin(), defaults.end());

  // CLI11 takes "[a,b]" for a list, but among the images of `predict` it is a name.
  const auto is_bracketed = [&](const std::string& word) {
    return words[0] == "predict" && word.starts_with('[') && word.ends_with(']');
  };
  for (std::string& word : words) word.insert(0, is_bracketed(word) ? "./" : "");

  try {
    program.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    program.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    for (const Setting& setting : unspoken) {
      if (message.starts_with("--" + setting.name + ":") ||
          message.find("--" + setting.name + " ") != std::string::npos)
        throw Error(setting.place + ": " + message);
    }
    const auto chosen = program.get_subcommands();
    throw Error(fmt::format("{}\nSee `spool {}--help`.", message, chosen.empty() ? "" : chosen[0]->get_name() + " "));
  }
  if (program.get_subcommands().empty()) throw Error("name a command.\n" + program.help());
  const CLI::App& chosen = *program.get_subcommands()[0];
  line.command = chosen.get_name();
  if (chosen.count("--device") == 0)
    line.settings.machine.device = line.command == "check" ? Device::cuda() : Device::best();
  for (const CLI::Option* option : chosen.get_options()) {
    const Words& values = option->results();
    if (std::count(values.begin(), values.end(), "") > 0)  // as from a shell variable that is not set
      throw Error(option->get_name() + " was given an empty value.");
    if (option->nonpositional() && std::ssize(values) > most_values / 10)  // so that the run's config can be read
      throw Error(fmt::format("{} may have up to {} values.", option->get_name(), fmt::group_digits(most_values / 10)));
  }
  for (const CLI::Option* option : chosen.parse_order()) {
    if (option->get_group() == image_heading) line.settings.model.image_flag = option->get_name();
    if (option->get_group() == text_heading) line.settings.model.text_flag = option->get_name();
  }
  const ModelSettings& model = line.settings.model;
  if (among(line.command, {"eval", "predict", "export"}) && model.weights.empty() && !names_onnx_file(model.name))
    throw Error(
        fmt::format("--weights is required, unless --model is an ONNX file.\nSee `spool {} --help`.", line.command));
  for (std::string& file : line.settings.images.files) {
    if (file.starts_with("./[") && std::count(line.words.begin(), line.words.end(), file) == 0) file.erase(0, 2);
  }
  line.config.to_repeat = settings_to_repeat(chosen);
  return line;
}

}  // namespace spool::app

// Settings in a YAML file: the flags' names as keys, each with a value or a list of values.
#pragma once

#include <spool/apps/cli/settings.hpp>

namespace spool::app {

/// Of a config file. One flag may have a tenth as many.
constexpr int64_t most_values = 100'000;

/// A flag without its dashes, or a key of a config file.
struct Setting {
  std::string name;
  std::vector<std::string> values;
  std::string place = {};  // where it was said, for errors
  bool typed = false;      // by a script's user, not a default of the script
  bool implied = false;    // one of `first_defaults`, which counts only where the command and the task take it
};

struct Config {
  std::vector<Setting> settings = {};
  int format = 2;  // a file without one has the newest
};

/// The file's settings, each with its line. A key may have underscores for its dashes.
Config read_config(const std::string& path);

/// Format 1 has other defaults, and the replaced scripts have those too. These are the flags that give them, for a run
/// with the `given` ones.
std::vector<Setting> first_defaults(const std::vector<Setting>& given);

struct Section {
  std::string place;
  std::vector<Setting> settings;
  std::vector<Setting> outside = {};  // the names and places of single values that are in no section
};
/// The same for those that are indented under `name:`.
Section read_section(const std::string& path, const std::string& name);

constexpr const char* config_heading = "# To repeat this run: spool train --config config.yaml --out FOLDER\n";
std::string config_text(const Config& config);

/// "true", "yes", "on" or "1", in any letter case; and their opposites.
bool is_on(const std::string& word);
bool is_off(const std::string& word);
/// Nothing for "".
Words split(const std::string& text, char separator);

/// " Did you mean X?", with the nearest of `names` after `prefix`, or "" if none is near.
std::string suggestion(const std::string& word, const std::vector<std::string>& names, const std::string& prefix = "");

}  // namespace spool::app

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
};

struct RunConfig {
  std::string path;                // of --config, or ""
  std::vector<Setting> to_repeat;  // what the run's own config.yaml is to say
};

/// The file's settings, each with its line. A key may have underscores for its dashes.
std::vector<Setting> read_config(const std::string& path);
struct Section {
  std::string place;
  std::vector<Setting> settings;
  std::vector<Setting> outside = {};  // the names and places of single values that are in no section
};
/// The same for those that are indented under `name:`.
Section read_section(const std::string& path, const std::string& name);

constexpr const char* config_heading = "# To repeat this run: spool train --config config.yaml --out FOLDER\n";
std::string config_text(const std::vector<Setting>& settings);

/// " Did you mean X?", with the nearest of `names` after `prefix`, or "" if none is near.
std::string suggestion(const std::string& word, const std::vector<std::string>& names, const std::string& prefix = "");

}  // namespace spool::app

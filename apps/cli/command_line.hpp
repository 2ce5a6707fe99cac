// From a command line and a config file to Settings, and back to the config file that repeats a run.
#pragma once

#include <spool/apps/cli/config.hpp>
#include <spool/apps/cli/flags.hpp>

namespace spool::app {

struct CommandLine {
  std::string command;
  Settings settings;
  std::vector<Setting> given;  // from all places, without those that gave way
  int format = 2;              // of the config file whose defaults apply
  Words overruled = {};        // the places of a script's flags that a native flag has replaced

  /// The command and all that was given, as a person would type it.
  Words words() const;
  /// What the run's own config.yaml is to say.
  std::vector<Setting> to_repeat() const;
  /// Throws if a flag is for another kind of task. Implied ones of that sort are dropped.
  void keep_to(Medium medium, const std::string& model);
};

/// `words` follow the command. Flags overrule the config file, and both overrule a script's `defaults`; those that are
/// `typed` rank between the two.
CommandLine parse_command_line(const std::string& command, const Words& words, const std::vector<Setting>& defaults);

/// The lines of `spool COMMAND --help` that list its flags.
std::string flags_help(const std::string& command, Medium medium);

}  // namespace spool::app

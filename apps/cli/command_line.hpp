// From a command line and a config file to Settings, and back to the config file that repeats a run.
#pragma once

#include <spool/apps/cli/config.hpp>

namespace spool::app {

struct CommandLine {
  std::string command;
  Settings settings;
  RunConfig config;
  Words words;      // as typed, with the defaults that it was given
  Words overruled;  // the places of typed defaults that a flag has replaced
};

/// `words` begins with the command. Flags overrule the config file, and both overrule `defaults`; those that are
/// `typed` rank between the two. Returns nothing if only help or the version was asked for, which has then been
/// printed. The help lists `models`.
std::optional<CommandLine> parse_command_line(Words words, std::vector<Setting> defaults, const Words& models);

/// The flags that a command takes, without their dashes: all, or those that have no value.
Words flags_of(const std::string& command, bool only_bare = false);

}  // namespace spool::app

// The table of flags. A row has all that the command line, the config file and the help know of a flag.
#pragma once

#include <spool/apps/cli/values.hpp>

namespace spool::app {

/// Which kind of task takes a flag.
enum class Medium { any, images, text, other };

struct Flag {
  std::string name;      // without its dashes
  std::string commands;  // that take it, between spaces
  Value value;
  std::string help;  // the default is in brackets
  Medium medium = Medium::any;
  /// Flags that cannot go with this one. Of two in different places, the weaker place gives way: a script's defaults,
  /// then the config file, then the command line.
  std::string excludes = {};
  /// Flags in a stronger place that cancel this one, as "NAME" or "NAME=VALUE|VALUE".
  std::string yields_to = {};

  bool is_for(const std::string& command) const {
    return (" " + commands + " ").find(" " + command + " ") != std::string::npos;
  }
};

/// Their values are read into `settings`.
std::vector<Flag> flags(Settings& settings);

/// The flags that a command takes: all, or those that have no value.
Words flags_of(const std::string& command, bool only_bare = false);

}  // namespace spool::app

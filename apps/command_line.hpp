// From a command line and a config file to Settings, and back to the config file that repeats a run.
#pragma once

#include <spool/apps/settings.hpp>

namespace spool::app {

/// `words` begins with the command. Flags overrule the config file, and both overrule `defaults`; those that are
/// `typed` rank between the two. Returns nothing if only help or the version was asked for, which has then been
/// printed.
std::optional<Settings> parse_command_line(Words words, std::vector<Setting> defaults = {});

/// The flags that a command takes, without their dashes: all, or those that have no value.
Words flags_of(const std::string& command, bool only_bare = false);

}  // namespace spool::app

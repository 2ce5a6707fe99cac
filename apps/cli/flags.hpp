// The commands and their flags.
#pragma once

#include <CLI/CLI.hpp>
#include <spool/apps/cli/command_line.hpp>

namespace spool::app {

/// In the help. The flags under these are for one kind of model.
constexpr const char *image_heading = "Images", *text_heading = "Text";

/// Parsing will then fill `line`.
void add_commands(CLI::App& program, CommandLine& line, const Words& models);

}  // namespace spool::app

// spool compat: the command lines of eight TensorFlow scripts, as spool's own.
#pragma once

#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/report/reporter.hpp>

namespace spool::app::compat {

/// The arguments of `parse_command_line`, and who is to report.
struct Invocation {
  Words words;
  std::vector<Setting> defaults = {};
  std::shared_ptr<Reporter> reporter = std::make_shared<Reporter>();
  Words notes = {};       // on what was ignored or changed
  bool finished = false;  // there is nothing to run
};

/// `words` are the script's name and what follows it.
Invocation translate(const Words& words);

/// Prints the notes and the native command.
void explain(const Invocation& invocation, const std::string& program, const CommandLine& line);

}  // namespace spool::app::compat

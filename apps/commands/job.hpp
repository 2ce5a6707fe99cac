// Job: what a command runs with, and the task that its flags describe.
#pragma once

#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/report/reporter.hpp>
#include <spool/tasks/session.hpp>

namespace spool::app {

/// The kind of task that a user's program adds.
struct OwnKind {
  std::string model;
  tasks::MakeTask make;
};

/// Those of the table, the translator's and the user's.
Words model_names(const nn::ImageModels& models, const std::optional<OwnKind>& own_kind);

struct Job {
  CommandLine& line;
  Settings& settings;  // the line's
  const std::optional<OwnKind>& own_kind;
  const Workers& workers;
  Reporter& reporter;

  /// Which kind of task the model or the weights are for.
  Medium medium();
  /// Makes the task on every worker, checks that all have found the same, and prints its notes.
  tasks::Task make_task();
  /// The same, for a command that takes one kind. `otherwise` ends the error about weights of another.
  tasks::Task make_task(Medium wanted, const char* otherwise);
};

/// Stops unless the file may be written: it is new, or has `mark` near its start as spool's own have, or --overwrite is
/// given. It must never be one of the `inputs`.
void require_replaceable(const Settings& settings, const Words& inputs, const std::string& mark);

}  // namespace spool::app

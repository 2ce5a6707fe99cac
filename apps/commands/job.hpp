// Job: what a command runs with, and the task that its flags describe.
#pragma once

#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/report/reporter.hpp>
#include <spool/tasks/session.hpp>

namespace spool::app {

/// What a user's program adds.
struct Additions {
  nn::ImageModels images = {};
  nn::TextModels text = {};
  std::string task_model = {};  // of another kind of task
  tasks::MakeTask make_task = {};

  /// These two have the built-in ones too.
  Words translator_names() const;
  Words model_names() const;
};

struct Job {
  CommandLine& line;
  Settings& settings;  // the line's
  const Additions& own;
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

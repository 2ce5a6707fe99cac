// The spool program as a function, for a program of your own with more models or another task. Link spool::program.
#pragma once

#include <spool/nn/models/image_models.hpp>
#include <spool/tasks/task.hpp>

namespace spool::program {

/// Runs any of spool's commands, with `models` and `translators` beside the built-in ones, and returns the exit status.
/// It prints, takes over signals and may start this program again as workers, so call it once, from `main`.
int run(int argc, char** argv, const nn::ImageModels& models = {}, const nn::TextModels& translators = {});

/// The same with one more kind of task, whose model has this name. It is the default where no flag names a model.
int run(int argc, char** argv, const std::string& model, const tasks::MakeTask& make);

}  // namespace spool::program

// Makes the optimizer, the schedule and the options of a step from the flags.
#pragma once

#include <spool/apps/tasks/task.hpp>
#include <spool/training/stepper.hpp>

namespace spool::app {

std::unique_ptr<optim::Optimizer> make_optimizer(const OptimizerSettings& settings, const nn::Module& network);

/// Those options that concern a single step.
training::TrainerOptions step_options(const Task& task, const TapeOptions& tape);

/// Adds the run's length and its learning rates, which start from `rate`.
void add_schedule(const ScheduleSettings& settings, double rate, training::TrainerOptions& options);

/// If --cuda-graph was given and the step cannot be captured, this says why. Call it after the second step.
void note_plain_steps(const MachineSettings& machine, const training::Stepper& stepper);

}  // namespace spool::app

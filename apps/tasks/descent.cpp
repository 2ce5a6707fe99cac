#include <spool/apps/tasks/descent.hpp>

#include <cmath>
#include <spool/optim/adam.hpp>
#include <spool/optim/rmsprop.hpp>
#include <spool/optim/sgd.hpp>

namespace spool::app {
namespace {

/// The parameters that --no-decay names. A norm is a module whose weight has one axis.
optim::Group undecayed(const OptimizerSettings& settings, const nn::Module& network) {
  const Parameters parameters = network.parameters();
  std::set<std::string> vectors;
  for (const Parameter& parameter : parameters) {
    if (parameter.shape().rank() == 1) vectors.insert(parameter.name());
  }
  optim::Group group{.parameters = {}, .weight_decay = 0};
  for (const Parameter& parameter : parameters) {
    const std::string owner = parameter.name().substr(0, parameter.name().rfind('.') + 1);
    const bool bias = parameter.name().find("bias", owner.size()) != std::string::npos;
    if ((vectors.contains(owner + "weight") && !settings.decay_norms) || (bias && !settings.decay_biases))
      group.parameters.push_back(parameter);
  }
  return group;
}

std::unique_ptr<optim::Optimizer> optimizer_of_kind(const OptimizerSettings& s, const Parameters& parameters) {
  if (s.kind == OptimizerSettings::Kind::sgd) {
    if (s.epsilon) throw Error("--epsilon is for adam, adamw and rmsprop, not for sgd.");
    if (s.nesterov && s.momentum.value_or(0) == 0) throw Error("--nesterov needs a --momentum, such as 0.9.");
    return std::make_unique<optim::Sgd>(
        parameters, optim::SgdOptions{s.learning_rate, s.momentum.value_or(0), s.weight_decay.value_or(0), s.nesterov});
  }
  if (s.kind == OptimizerSettings::Kind::rmsprop && !s.nesterov) {
    return std::make_unique<optim::Rmsprop>(parameters,
                                            optim::RmspropOptions{.learning_rate = s.learning_rate,
                                                                  .epsilon = s.epsilon.value_or(1e-8),
                                                                  .weight_decay = s.weight_decay.value_or(0),
                                                                  .momentum = s.momentum.value_or(0)});
  }
  if (s.momentum || s.nesterov) throw Error("--momentum and --nesterov need --optimizer sgd.");
  optim::AdamOptions options{.learning_rate = s.learning_rate, .weight_decay = s.weight_decay};
  options.epsilon = s.epsilon.value_or(options.epsilon);
  if (s.kind == OptimizerSettings::Kind::adamw) return std::make_unique<optim::AdamW>(parameters, options);
  return std::make_unique<optim::Adam>(parameters, options);
}

}  // namespace

std::unique_ptr<optim::Optimizer> make_optimizer(const OptimizerSettings& settings, const nn::Module& network) {
  std::unique_ptr<optim::Optimizer> optimizer = optimizer_of_kind(settings, network.parameters());
  optimizer->add_group(undecayed(settings, network));
  return optimizer;
}

training::TrainerOptions step_options(const Task& task, const TapeOptions& tape) {
  const Settings& settings = task.settings();
  return {.accumulate = settings.optimizer.accumulate,
          .clip_norm = settings.optimizer.clip_norm,
          .cuda_graph = settings.machine.cuda_graph.value_or(false),
          .tape = tape,
          .workers = &task.workers(),
          .gradient_dtype = settings.cluster.gradient_dtype};
}

void add_schedule(const ScheduleSettings& settings, double rate, training::TrainerOptions& options) {
  options.epochs = settings.epochs;
  options.steps = settings.steps;
  options.warmup_epochs = settings.warmup_epochs;
  options.schedule = [settings, rate](int64_t steps, int64_t steps_per_epoch) {
    if ((settings.kind == ScheduleSettings::Kind::step) == settings.milestones.empty())
      throw Error("--schedule step and --milestones go together, as in --schedule step --milestones 30,60,80.");
    if (settings.kind == ScheduleSettings::Kind::cosine) return optim::cosine_schedule(rate, steps);
    std::vector<int64_t> milestones;
    for (const double epoch : settings.milestones)
      milestones.push_back(std::llround(epoch * static_cast<double>(steps_per_epoch)));
    return optim::step_schedule(rate, milestones, settings.gamma);
  };
}

void note_plain_steps(const MachineSettings& machine, const training::Stepper& stepper) {
  if (machine.cuda_graph.value_or(false) && !stepper.graph.obstacle().empty())
    note("--cuda-graph: the step stays plain, since " + stepper.graph.obstacle());
}

}  // namespace spool::app

#include <spool/tasks/session.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/core/digest.hpp>
#include <spool/core/wording.hpp>
#include <spool/optim/adam.hpp>
#include <spool/optim/rmsprop.hpp>
#include <spool/optim/sgd.hpp>
#include <spool/training/stepper.hpp>
#include <spool/training/together.hpp>

namespace spool::tasks {

using wording::option;

namespace {

FitOptions with_recipe(FitOptions options, const Recipe& recipe) {
  options.batch_size = options.batch_size.value_or(recipe.batch_size);
  if (!options.optimizer && !options.weight_decay) options.weight_decay = recipe.weight_decay;
  options.optimizer = options.optimizer.value_or(recipe.optimizer);
  options.learning_rate = options.learning_rate.value_or(recipe.learning_rate);
  options.schedule = options.schedule.value_or(recipe.schedule);
  if (options.loader_threads == 0) options.loader_threads = data::default_loader_threads();
  return options;
}

std::unique_ptr<optim::Optimizer> optimizer_of_kind(const FitOptions& options, const Recipe& recipe,
                                                    const Parameters& parameters) {
  const OptimizerKind kind = *options.optimizer;
  const double rate = *options.learning_rate, momentum = options.momentum.value_or(0),
               decay = options.weight_decay.value_or(0), epsilon = options.epsilon.value_or(1e-8);
  if (options.nesterov && (kind != OptimizerKind::sgd || momentum == 0))
    throw Error(fmt::format("{} needs {} and a {}, such as 0.9.", option("nesterov"), option("optimizer", "sgd"),
                            option("momentum")));
  if (kind == OptimizerKind::sgd) {
    if (options.epsilon) throw Error(option("epsilon") + " is for adam, adamw and rmsprop, not for sgd.");
    return std::make_unique<optim::Sgd>(parameters, optim::SgdOptions{rate, momentum, decay, options.nesterov});
  }
  if (kind == OptimizerKind::rmsprop) {
    return std::make_unique<optim::Rmsprop>(
        parameters,
        optim::RmspropOptions{.learning_rate = rate, .epsilon = epsilon, .weight_decay = decay, .momentum = momentum});
  }
  if (options.momentum)
    throw Error(fmt::format("{} needs {}, or rmsprop.", option("momentum"), option("optimizer", "sgd")));
  const optim::AdamOptions adam{
      .learning_rate = rate, .beta2 = recipe.beta2, .epsilon = epsilon, .weight_decay = options.weight_decay};
  if (kind == OptimizerKind::adamw) return std::make_unique<optim::AdamW>(parameters, adam);
  return std::make_unique<optim::Adam>(parameters, adam);
}

/// The parameters that `no_decay` names. A norm is a module whose weight has one axis.
std::set<std::string> undecayed(const std::vector<std::string>& kinds, const Parameters& parameters) {
  const auto spares = [&](const char* kind) { return std::count(kinds.begin(), kinds.end(), kind) > 0; };
  std::set<std::string> vectors;
  for (const Parameter& parameter : parameters) {
    if (parameter.shape().rank() == 1) vectors.insert(parameter.name());
  }
  std::set<std::string> names;
  for (const Parameter& parameter : parameters) {
    const std::string owner = parameter.name().substr(0, parameter.name().rfind('.') + 1);
    const bool bias = parameter.name().find("bias", owner.size()) != std::string::npos;
    if ((vectors.contains(owner + "weight") && spares("norm")) || (bias && spares("bias")))
      names.insert(parameter.name());
  }
  return names;
}

Evaluation mean_loss(const Session& session, const data::DatasetPointer& samples, const Scoring& scoring) {
  struct Sums {
    double samples = 0, loss = 0, terms = 0;
  };
  const training::Objective objective = session.objective();
  data::Loader batches(samples, scoring.loader);
  Sums all;
  for (int64_t i = 0; i < batches.batches_per_epoch(); ++i) {
    const auto score_next = [&] {
      const data::Batch batch = batches.epoch() == 0 ? batches.next().value_or(data::Batch()) : data::Batch();
      const int64_t size = batch.inputs.defined() ? batch.inputs.shape()[0] : 0;
      scoring.after_batch(batches.batches_per_epoch(), size);
      if (size == 0) return Sums();
      const auto terms = static_cast<double>(objective.terms(batch));
      return Sums{static_cast<double>(size), terms * objective.loss(batch).item(), terms};
    };
    for (const Sums& own : training::together(scoring.workers, score_next))
      all = {all.samples + own.samples, all.loss + own.loss, all.terms + own.terms};
  }
  return {{static_cast<int64_t>(all.samples), all.loss / all.terms}};
}

}  // namespace

Session::Session(Task given, FitOptions choices)
    : task(std::move(given)),
      tunes(task.tuning && !choices.optimizer && !choices.learning_rate),
      recipe(tunes ? *task.tuning : task.recipe),
      options(with_recipe(std::move(choices), recipe)),
      workers(detail::workers_of({.workers = options.workers})) {}

void Session::build(Device device) {
  const Weights& weights = task.options.weights;
  const DeviceScope scope(weights && task.is_all_state ? Device::meta() : device);
  set_seed(task.options.seed);
  network_ = task.make_network();
  if (!options.freeze.empty()) freeze();
  if (!weights || device == Device::meta()) return;
  if (const auto name = find_non_finite(weights.file().tensors))
    detail::fail(weights.file().path, "'", *name, "' holds NaN or infinity.");
  task.load ? task.load(*network_) : static_cast<void>(network_->load_state(weights.take()));
  network_->to(device);
  weights.release();
}

void Session::freeze() const {
  const Parameters parameters = network_->parameters();
  const auto is_head = [&](const Parameter& parameter) { return parameter.name().starts_with(task.head + "."); };
  std::vector<std::string> layers;  // the outermost
  for (const Parameter& parameter : parameters)
    layers.push_back(parameter.name().substr(0, parameter.name().find('.')));
  layers.erase(std::unique(layers.begin(), layers.end()), layers.end());

  for (std::string name : options.freeze) {
    std::erase(name, ' ');
    if (name.ends_with('.')) name.pop_back();
    if (wording::lowercase(name) == "backbone") {
      detail::require(std::any_of(parameters.begin(), parameters.end(), is_head), task.model, "it has no layer '",
                      task.head, "'. Give its last layer's name as its `head`.");
      for (const Parameter& parameter : parameters) {
        if (!is_head(parameter)) network_->freeze(parameter.name().substr(0, parameter.name().rfind('.')));
      }
    } else if (name.empty() || network_->freeze(name) == 0) {
      throw Error(fmt::format("{}: {} has no layer '{}'. It has {}, and their parts.", option("freeze"), task.model,
                              name, fmt::join(layers, ", ")));
    }
  }
  if (std::none_of(parameters.begin(), parameters.end(), std::mem_fn(&Parameter::trainable)))
    throw Error(option("freeze") + " leaves nothing to train.");
}

data::Batch Session::example(int64_t size, bool largest) const {
  if (task.example) return task.example(size, largest);
  const data::DatasetPointer& samples = task.training ? task.training : task.test.samples;
  detail::require(samples != nullptr, task.model, "it needs ", option("data"), ".");
  Random fixed;
  const data::Sample first = samples->sample(0, fixed);
  const auto stacked = [&](const Tensor& one) {
    Shape shape{size};
    for (const int64_t side : one.shape()) shape.push_back(side);
    return Tensor::empty(shape, one.dtype(), Device::meta());
  };
  return samples->finish({stacked(first.input), stacked(first.target)});
}

std::unique_ptr<optim::Optimizer> Session::make_optimizer() const {
  const Parameters parameters = network_->parameters();
  std::unique_ptr<optim::Optimizer> optimizer = optimizer_of_kind(options, recipe, parameters);
  const std::set<std::string> spared = undecayed(options.no_decay, parameters);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const double depth = static_cast<double>(i + 1) / static_cast<double>(parameters.size());
    optimizer->add_group({{parameters[i]},
                          std::pow(recipe.first_layer_share, 1 - depth),
                          spared.contains(parameters[i].name()) ? std::optional(0.0) : std::nullopt});
  }
  return optimizer;
}

training::Objective Session::objective() const {
  training::Objective objective([this](const data::Batch& batch) { return task.loss(*network_, batch); });
  if (task.terms) objective.terms = task.terms;
  return objective;
}

training::TrainerOptions Session::step_options() const {
  return {.accumulate = options.accumulate,
          .clip_norm = options.clip_norm,
          .cuda_graph = options.cuda_graph,
          .workers = &workers,
          .gradient_dtype = options.gradient_dtype};
}

data::LoaderOptions Session::loader_options(int64_t size) {
  return {.batch_size = size,
          .seed = task.options.seed,
          .threads = options.loader_threads,
          .prefetch = options.prefetch,
          .device = task.batches_on_cpu ? Device::cpu() : options.device,
          .on_bad_sample = [this](const data::BadSample& bad) { skip(bad); },
          .worker = workers.rank(),
          .workers = workers.count(),
          .mixes_lengths = task.mixes_lengths};
}

data::Loader Session::training_loader(bool drop_last) {
  data::LoaderOptions own = loader_options(step_size());
  own.shuffle = true;
  own.drop_last = drop_last && task.training->size() >= step_size() * workers.count();
  return data::Loader(task.training, std::move(own));
}

Scoring Session::scoring(const char* work, int64_t size) {
  const auto after_batch = [this, work, done = int64_t{0}](int64_t batches, int64_t samples) mutable {
    ++done;
    for (training::Observer* observer : options.observers) {
      observer->on_batch(work, done, batches, samples);
      if (observer->wants_stop()) throw training::Stopped();
    }
  };
  return {*network_, workers, loader_options(size), after_batch};
}

Evaluation Session::score(const HeldOut& split) {
  const NoRecord no_record;
  const Scoring pass = scoring("evaluating", batch_size());
  Evaluation evaluation = split.score ? split.score(pass) : mean_loss(*this, split.samples, pass);
  training::together(workers, [&] {
    if (evaluation.scores.samples == 0) throw Error("none of the samples to score could be read.");
    if (!std::isfinite(evaluation.scores.loss))
      throw training::Diverged("the network's output is NaN or infinite: its training diverged. Train with a lower " +
                               option("learning_rate") + ".");
  });
  return evaluation;
}

void Session::skip(const data::BadSample& bad) {
  if (!task.options.skips_bad_files)
    throw data::BadSample(fmt::format("{} Fix the file, or pass {}.", bad.what(), option("bad_files", "skip")));
  if (skipped_.insert(bad.what()).second && options.on_skipped)
    options.on_skipped(fmt::format("skipped file {}: {}", skipped_.size(), bad.what()));
}

int64_t Session::skipped() const {
  std::vector<uint64_t> own;
  for (const std::string& message : skipped_) own.push_back(Digest().add(message).value());
  std::set<uint64_t> all;
  for (const std::vector<uint64_t>& some : training::together(workers, [&] { return own; }))
    all.insert(some.begin(), some.end());
  return std::ssize(all);
}

void Session::note(const std::string& line) const {
  for (training::Observer* observer : options.observers) observer->on_note(line);
}

}  // namespace spool::tasks

#include <spool/tasks/fit.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <spool/core/digest.hpp>
#include <spool/core/wording.hpp>
#include <spool/tasks/session.hpp>
#include <spool/training/stopwatch.hpp>
#include <spool/training/together.hpp>
#include <spool/training/trainer.hpp>

namespace spool::tasks {

using training::RunFolder;
using wording::option;

namespace {

/// A task that has not described its model gets its name, so that its weights files say what they are.
std::map<std::string, std::string> metadata_of(const Task& task) {
  std::map<std::string, std::string> metadata = task.metadata;
  metadata.merge(model_metadata(task.model));
  return metadata;
}

Checkpoint::Facts facts_of(const Session& session) {
  constexpr std::array optimizers{"adam", "adamw", "sgd", "rmsprop"};
  const FitOptions& options = session.options;
  std::vector<std::string> frozen = options.freeze;
  std::sort(frozen.begin(), frozen.end());
  Checkpoint::Facts facts = session.task.facts;
  facts.insert({{"batch_size", std::to_string(session.batch_size())},
                {"seed", std::to_string(session.task.options.seed)},
                {"optimizer", optimizers.at(static_cast<size_t>(*options.optimizer))},
                {"freeze", fmt::format("{}", fmt::join(frozen, ","))},
                {"ema", options.ema ? "given" : ""},
                {"loss scaling", current_precision() == Precision::fp16 ? "on" : "off"}});
  const auto description = nlohmann::ordered_json::parse(metadata_of(session.task).at("spool.model"));
  for (const auto& [key, value] : description.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    const std::string count = value.is_array() ? fmt::format("{} with the ", value.size()) : "";
    facts[key == "name" ? "model" : "the model's " + key] =
        text.size() <= 200 ? text : count + "digest " + Digest().add(text).text();
  }
  return facts;
}

optim::Schedule schedule_of(const Session& session, int64_t steps, int64_t steps_per_epoch) {
  const FitOptions& options = session.options;
  const double rate = *options.learning_rate * (options.scale_learning_rate ? session.workers.count() : 1);
  if ((options.schedule == ScheduleKind::step) == options.milestones.empty())
    throw Error(fmt::format("{} and {} go together, as in {}.", option("schedule", "step"), option("milestones"),
                            option("milestones", "30,60,80")));
  if (options.schedule == ScheduleKind::cosine) return optim::cosine_schedule(rate, steps);
  std::vector<int64_t> milestones;
  for (const double epoch : options.milestones)
    milestones.push_back(std::llround(epoch * static_cast<double>(steps_per_epoch)));
  return optim::step_schedule(rate, milestones, options.gamma);
}

training::TrainerOptions trainer_options(Session& session, std::optional<Evaluation>& validated) {
  const FitOptions& options = session.options;
  const Task& task = session.task;
  training::TrainerOptions trainer = session.step_options();
  const Recipe& recipe = task.recipe;
  const int64_t epoch = (task.training->size() - 1) / (session.step_size() * session.workers.count()) + 1;  // in steps
  trainer.epochs =
      options.epochs || options.steps ? options.epochs : std::min((recipe.steps - 1) / epoch + 1, recipe.most_epochs);
  const double length = std::min(static_cast<double>(trainer.epochs.value_or(INT64_MAX)) * static_cast<double>(epoch),
                                 static_cast<double>(options.steps.value_or(INT64_MAX)));
  trainer.steps = options.steps;
  trainer.schedule = [&](int64_t steps, int64_t steps_per_epoch) {
    return schedule_of(session, steps, steps_per_epoch);
  };
  trainer.warmup_epochs =
      options.warmup_epochs.value_or(std::min(recipe.warmup_share * length, 2000.0) / static_cast<double>(epoch));
  trainer.ema = options.ema;
  trainer.patience = options.patience;
  trainer.measures_statistics = task.measures_statistics;
  trainer.out = options.out;
  trainer.resume = options.resume;
  trainer.overwrite = options.overwrite;
  trainer.checkpoint_every = options.checkpoint_every;
  trainer.record_every = options.report_every;
  trainer.metadata = metadata_of(task);
  trainer.facts = facts_of(session);
  if (task.validation)
    trainer.validation = {task.validation.samples->size(),
                          [&] { return validated.emplace(session.score(task.validation)).scores; }};
  if (task.validation.digest && !options.out.empty()) trainer.validation.digest = task.validation.digest();
  return trainer;
}

void require_trainable(const Task& task, const FitOptions& options) {
  if (!task.untrained.empty()) throw Error(task.untrained);
  if (!options.freeze.empty() && !task.pretrained)
    throw Error(fmt::format(
        "{} would keep layers at their random values{}. Give trained ones with {}, or leave it out.", option("freeze"),
        task.options.weights ? ": the batch norms of these weights have seen no data" : "", option("weights")));
}

/// Keeps the list of the samples in the run's folder, once the run has taken that over.
class SampleLister : public training::Observer {
 public:
  SampleLister(RunFolder* folder, const std::string& list) : folder_(folder), list_(list) {}

  void on_begin(const training::Plan& /*plan*/) override {
    if (folder_ != nullptr && !list_.empty()) folder_->keep(RunFolder::samples, RunFolder::samples_mark, list_);
  }

 private:
  RunFolder* folder_;
  const std::string& list_;
};

}  // namespace

Fitted fit(const Task& task, const FitOptions& options) {
  const training::Stopwatch clock;
  Session session(task, options);
  const Workers& workers = session.workers;
  Fitted fitted;
  std::shared_ptr<RunFolder> folder = options.folder;
  training::TrainerOptions trainer_settings;
  training::together(workers, [&] {
    if (!task.training)
      throw Error(fmt::format("fit needs a task that has {}, and no {}.", option("data"), option("split")));
    if (options.patience && !task.validation)
      throw Error(fmt::format("{} needs validation. Pass {}, or {}.", option("patience"), option("val_split", "0.1"),
                              option("val_data")));
    if (!folder && !options.out.empty() && workers.rank() == 0)
      folder = std::make_shared<RunFolder>(options.out, training::RunFolderOptions{options.resume, options.overwrite});
    if (workers.rank() == 0 && !(options.resume && folder && folder->has(RunFolder::checkpoint)))
      require_trainable(task, options);
    session.prepare(true, task.training->size());
    trainer_settings = trainer_options(session, fitted.validation);
  });
  trainer_settings.folder = folder;
  if (options.time_limit) trainer_settings.time_limit = *options.time_limit - clock.seconds();

  nn::Module& network = *(fitted.network = session.network());
  const auto optimizer = session.make_optimizer();
  data::Loader loader = session.training_loader();
  training::Objective objective = session.objective();
  if (!options.out.empty() && task.watch_accuracy) objective.accuracy = task.watch_accuracy();
  training::Trainer trainer(network, *optimizer, loader, std::move(objective), std::move(trainer_settings));
  trainer.stepper().set_tape_options(session.tape_options());
  trainer.observe(SampleLister(folder.get(), task.samples_seen));
  for (training::Observer* observer : options.observers) trainer.observe(*observer);
  fitted.summary = trainer.fit();
  if (const auto& scaler = trainer.stepper().scaler)
    fitted.skipped_steps_and_loss_scale = {scaler->skipped_steps(), scaler->current_scale()};

  if (fitted.summary.finished) {
    training::on_first_worker(workers, [&] {
      if (folder && folder->has(RunFolder::best))
        network.load_state(load_safetensors(*folder / RunFolder::best).tensors);
    });
    if (workers.count() > 1 && task.test) network.load_state(workers.broadcast(network.state()));
    try {
      if (task.test) fitted.test = session.score(task.test);
    } catch (const training::Stopped&) {  // NOLINT(bugprone-empty-catch): the run is saved, and `evaluate` can score it
    }
  }
  fitted.skipped_files = session.skipped();
  return fitted;
}

Evaluation evaluate(const Task& task, const FitOptions& options) {
  if (!task.options.split || !task.test)
    throw Error(fmt::format("evaluate needs a task that has {} and a {}.", option("data"), option("split")));
  Session session(task, options);
  training::together(session.workers, [&] { session.prepare(false, task.test.samples->size()); });
  Evaluation evaluation = session.score(task.test);
  evaluation.skipped_files = session.skipped();
  return evaluation;
}

}  // namespace spool::tasks

#include <spool/tasks/fit.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <spool/core/digest.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>
#include <spool/tasks/session.hpp>
#include <spool/training/observers/metrics.hpp>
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

/// As the Trainer ranks them.
bool is_better(const training::Scores& a, const training::Scores& b) {
  return std::pair(a.others.empty() ? 0 : a.others[0].second, -a.loss) >
         std::pair(b.others.empty() ? 0 : b.others[0].second, -b.loss);
}

training::TrainerOptions trainer_options(Session& session, Fitted& fitted) {
  const FitOptions& options = session.options;
  const Task& task = session.task;
  training::TrainerOptions trainer = session.step_options();
  const Recipe& recipe = session.recipe;
  const int64_t epoch = (task.training->size() - 1) / (session.step_size() * session.workers.count()) + 1;  // in steps
  trainer.epochs = options.epochs || options.steps
                       ? options.epochs
                       : std::clamp<int64_t>(recipe.most_epochs, 1, (recipe.steps - 1) / epoch + 1);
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
  const auto validate = [&] {
    const training::Scores& scores = fitted.validation.emplace(session.score(task.validation)).scores;
    if (!fitted.best_validation || is_better(scores, fitted.best_validation->scores))
      fitted.best_validation = fitted.validation;
    return scores;
  };
  if (task.validation) trainer.validation = {task.validation.samples->size(), validate};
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

/// Whether an option asks for more than a last layer that is fitted on features.
bool asks_for_steps(const Session& session, const FitOptions& given) {
  const bool frees_layers = !given.freeze.empty() && given.freeze != std::vector<std::string>{"backbone"};
  return session.recipe.most_epochs > 0 || given.epochs || given.steps || frees_layers || given.schedule ||
         given.warmup_epochs || given.weight_decay || given.momentum || given.clip_norm || given.ema || given.patience;
}

/// The weights are saved as the folder's best before they are as its latest, which shows that this has ended.
void fit_last_layer(Session& session, RunFolder* folder, Fitted& fitted) {
  const Task& task = session.task;
  const training::Stopwatch clock;
  training::on_first_worker(session.workers, [&] {
    if (folder != nullptr) folder->claim(session.workers.host(0), session.options.resume);
  });
  const training::Plan plan{0, 0, 0, false, session.workers.rank(), fitted.network->parameter_count()};
  SampleLister(folder, task.samples_seen).on_begin(plan);
  for (training::Observer* observer : session.options.observers) observer->on_begin(plan);
  const FittedHead& head = fitted.head.emplace(task.fit_head(session, folder));
  fitted.validation = fitted.best_validation = head.validation;
  fitted.summary = {0,
                    true,
                    head.rounds[head.chosen].training.loss,
                    clock.seconds(),
                    static_cast<double>(task.training->size()) / clock.seconds(),
                    0,
                    head.rounds[head.chosen].validation,
                    true};
  training::on_first_worker(session.workers, [&] {
    if (folder == nullptr) return;
    if (folder->holds_earlier_run()) folder->drop_earlier_run();
    detail::Metrics metrics(*folder, 0);
    for (const auto& [penalty, trained, validated] : head.rounds) {
      const detail::Json figures =
          detail::with_scores({{"epoch", 0}, {"penalty", penalty}, {"best_step", head.chosen + 1}}, "", trained);
      metrics.add(metrics.count() + 1, validated ? detail::with_scores(figures, "val_", *validated) : figures);
    }
    metrics.write(true);
    const TensorFile file{fitted.network->state(), metadata_of(task)};
    if (head.validation) save_safetensors(*folder / RunFolder::best, file);
    save_safetensors(*folder / RunFolder::model, file);
  });
}

void take_steps(Session& session, training::TrainerOptions settings, Fitted& fitted) {
  const Task& task = session.task;
  const std::shared_ptr<RunFolder> folder = settings.folder;
  const auto optimizer = session.make_optimizer();
  data::Loader loader = session.training_loader();
  training::Objective objective = session.objective();
  if (!settings.out.empty() && task.watch_accuracy) objective.accuracy = task.watch_accuracy();
  if (fitted.head) settings.validation.start = fitted.summary.scores;
  if (session.tunes)
    session.note(fmt::format("fine-tuning by AdamW, at rates from {:.0e} in the first layer to {:.0e} in the last",
                             session.recipe.learning_rate * session.recipe.first_layer_share,
                             session.recipe.learning_rate));
  training::Trainer trainer(*fitted.network, *optimizer, loader, std::move(objective), std::move(settings));
  trainer.stepper().set_tape_options(session.tape_options());
  trainer.observe(SampleLister(folder.get(), task.samples_seen));
  for (training::Observer* observer : session.options.observers) trainer.observe(*observer);
  fitted.summary = trainer.fit();
  if (const auto& scaler = trainer.stepper().scaler)
    fitted.skipped_steps_and_loss_scale = {scaler->skipped_steps(), scaler->current_scale()};
  training::on_first_worker(session.workers, [&] {
    if (folder && folder->has(RunFolder::features) && !folder->holds_earlier_run())
      file_system(folder->path()).remove(*folder / RunFolder::features);
    if (folder && fitted.summary.finished && folder->has(RunFolder::best))
      fitted.network->load_state(load_safetensors(*folder / RunFolder::best).tensors);
  });
  if (fitted.summary.finished && session.workers.count() > 1 && (task.test || task.report))
    fitted.network->load_state(session.workers.broadcast(fitted.network->state()));
}

/// Scores the finished run's weights, as far as that has not been done, and writes its report.
void conclude(Session& session, RunFolder* folder, bool resumed, Fitted& fitted) {
  const Task& task = session.task;
  const bool saves = !session.options.out.empty();
  const bool head_is_best =
      fitted.head && (fitted.summary.steps == 0 || (saves && task.validation && fitted.summary.best_epoch == 0));
  if (task.test) fitted.test = head_is_best ? fitted.head->test : session.score(task.test);
  if (!task.report || !saves) return fitted.best_validation.reset();
  if (resumed && task.validation) fitted.best_validation = session.score(task.validation);
  training::on_first_worker(session.workers, [&] {
    folder->keep(RunFolder::report, RunFolder::report_mark,
                 task.report(fitted, training::draw_curves({training::read_history(folder->path())})));
  });
}

}  // namespace

Fitted fit(const Task& task, const FitOptions& options) {
  const training::Stopwatch clock;
  Session session(task, options);
  const Workers& workers = session.workers;
  std::shared_ptr<RunFolder> folder = options.folder;
  struct Start {
    bool resumes, fits_head;
  };
  const Start start = training::together(workers, [&] {
    if (!task.training)
      throw Error(fmt::format("fit needs a task that has {}, and no {}.", option("data"), option("split")));
    if (options.patience && !task.validation)
      throw Error(fmt::format("{} needs validation. Pass {}, or {}.", option("patience"), option("val_split", "0.1"),
                              option("val_data")));
    if (!folder && !options.out.empty() && workers.rank() == 0)
      folder = std::make_shared<RunFolder>(options.out, training::RunFolderOptions{options.resume, options.overwrite});
    const bool resumes = options.resume && folder && folder->has(RunFolder::checkpoint);
    if (workers.rank() == 0 && !resumes) require_trainable(task, options);
    const bool began_head = !resumes && options.resume && folder && folder->has(RunFolder::features);
    if (began_head && !session.tunes && folder->has(RunFolder::model))
      throw Error(fmt::format(
          "{} holds a run that has fitted a last layer, with no optimizer. Start from it with {} and another {}.",
          options.out, option("weights", options.out), option("out")));
    return Start{resumes, session.tunes && !resumes && (task.head_is_new || began_head)};
  })[0];

  const bool steps = !start.fits_head || asks_for_steps(session, options);
  Fitted fitted{};
  training::TrainerOptions settings;
  training::together(workers, [&] {
    session.prepare(steps, task.training->size());
    settings = trainer_options(session, fitted);
  });
  settings.folder = folder;
  fitted.network = session.network();
  try {
    if (start.fits_head) fit_last_layer(session, folder.get(), fitted);
    if (!steps) session.note(option("epochs") + " would go on to fine-tune the whole network");
    if (options.time_limit) settings.time_limit = *options.time_limit - clock.seconds();
    if (steps) take_steps(session, std::move(settings), fitted);
    if (fitted.summary.finished) conclude(session, folder.get(), start.resumes, fitted);
  } catch (const training::Stopped&) {  // NOLINT(bugprone-empty-catch): the work so far is saved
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

// spool train: the library's Trainer, with a task's network and data.
#include <fmt/format.h>

#include <csignal>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/report/run_report.hpp>
#include <spool/apps/tasks/descent.hpp>
#include <spool/apps/tasks/memory_need.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/images.hpp>
#include <spool/training/stop_signals.hpp>

namespace spool::app {
namespace {

using training::RunFolder;

/// On the first worker, before the data, which may take minutes to open.
std::shared_ptr<RunFolder> open_folder(const Settings& settings) {
  const OutputSettings& output = settings.output;
  const std::string& weights = settings.model.weights;
  if (output.folder.empty()) return nullptr;
  for (const std::string& path : {settings.data.path, settings.data.validation}) {
    if (!path.empty() && data::would_be_a_class(path, output.folder)) {
      throw Error(
          fmt::format("--out {} is inside {}, where it would count as a class. Choose a folder outside the data.",
                      output.folder, path));
    }
  }
  auto folder = std::make_shared<RunFolder>(output.folder, training::RunFolderOptions{output.resume, output.overwrite});
  FileSystem& files = file_system(output.folder);
  for (const char* name : {RunFolder::model, RunFolder::best}) {
    if (output.overwrite && !weights.empty() && is_local(weights) == is_local(output.folder) &&
        files.identity(*folder / name) == files.identity(weights_file(weights)))
      throw Error(
          fmt::format("--overwrite would delete {}, from which this run starts. Choose another --out.", weights));
  }
  return folder;
}

/// If the weights or the graph that a resumed run began with are gone, its own describe the model as well.
Job with_weights_at_hand(Job job) {
  std::string& weights = job.settings.model.weights;
  const std::string own = join_path(job.settings.output.folder, RunFolder::model);
  const auto is_gone = [](const std::string& path) { return !file_system(path).size(path); };
  if (!job.settings.output.resume || job.settings.output.folder.empty() || is_gone(own)) return job;
  std::string& model = job.settings.model.name;
  if (!weights.empty() && is_gone(weights)) weights = own;
  if (names_onnx_file(model) && is_gone(model)) weights = own, model.clear();
  return job;
}

/// `review` gets that of each validation.
training::TrainerOptions trainer_options(Task& task, const TapeOptions& tape, Json& review) {
  const OptimizerSettings& optimizer = task.settings().optimizer;
  const OutputSettings& output = task.settings().output;
  training::TrainerOptions options = step_options(task, tape);
  add_schedule(task.settings().schedule,
               optimizer.learning_rate * (optimizer.scale_learning_rate ? task.workers().count() : 1), options);
  const auto validate = [&] {
    Evaluation evaluation = task.evaluate();
    review = std::move(evaluation.review);
    return evaluation.scores;
  };
  if (task.validation_data) options.validation = {task.validation_data->size(), validate};
  options.ema = optimizer.ema;
  options.patience = task.settings().schedule.patience;
  if (options.patience && !task.validation_data)
    throw Error("--patience needs validation. Pass --val-split 0.1, or --val-data.");
  if (output.folder.empty()) return options;
  options.out = output.folder;
  options.resume = output.resume;
  options.checkpoint_every = output.checkpoint_every;
  options.record_every = output.report_every;
  training::together(task.workers(), [&] {
    options.metadata = task.weights_metadata();
    options.facts = task.facts();
    if (task.validation_data) options.validation.digest = task.validation_digest();
  });
  return options;
}

}  // namespace

int train(const Job& given) {
  const Stopwatch clock;
  const OutputSettings& output = given.settings.output;
  std::shared_ptr<RunFolder> folder;
  training::on_first_worker(given.workers, [&] { folder = open_folder(given.settings); });
  const Job job = with_weights_at_hand(given);
  const auto [task, tape] = ready_task(job, Purpose::training);

  const auto optimizer = make_optimizer(job.settings.optimizer, task->network());
  data::Loader loader = task->training_loader();
  Json review = Json::object();
  training::TrainerOptions options = trainer_options(*task, tape, review);
  options.folder = folder;
  if (output.time_limit) options.time_limit = *output.time_limit - clock.seconds();
  training::Objective objective = task->objective();
  if (!output.folder.empty()) objective.accuracy = task->count_accuracy();
  training::Trainer trainer(task->network(), *optimizer, loader, std::move(objective), std::move(options));
  trainer.observe(training::StopOnSignals());
  const RunReport& report = trainer.observe(RunReport(job, *task, trainer.stepper(), folder.get()));
  trainer.observe(job.reporter);
  const training::Summary summary = trainer.fit();

  const std::vector<int> signals = training::together(job.workers, training::stop_signal);
  const int signal = *std::max_element(signals.begin(), signals.end());
  if (signal != SIGPIPE) report.conclude(summary, review);
  // The launcher knows why it sent that signal, and mpirun would call any other status a failure.
  return signal == 0 || (signal == SIGUSR1 && is_own_worker()) ? 0 : 128 + signal;
}

}  // namespace spool::app

// spool train: the library's `fit`, with a folder for the run, its config file, and what is printed.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <filesystem>
#include <spool/apps/cluster/cluster.hpp>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/report/scores.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/training/stop_signals.hpp>

namespace spool::app {

using training::RunFolder;

namespace {

/// On the first worker, before the data, which may take minutes to open.
std::shared_ptr<RunFolder> open_folder(const Settings& settings) {
  const tasks::FitOptions& fit = settings.fit;
  const std::string& weights = settings.task.weights.path();
  auto folder = std::make_shared<RunFolder>(fit.out, training::RunFolderOptions{fit.resume, fit.overwrite});
  FileSystem& files = file_system(fit.out);
  for (const char* name : {RunFolder::model, RunFolder::best}) {
    if (fit.overwrite && !weights.empty() && is_local(weights) == is_local(fit.out) &&
        files.identity(*folder / name) == files.identity(weights_file(weights)))
      throw Error(
          fmt::format("--overwrite would delete {}, from which this run starts. Choose another --out.", weights));
  }
  return folder;
}

/// "runs/photos", or "runs/photos-2" if that is taken.
std::string new_folder(const std::string& data) {
  namespace fs = std::filesystem;
  const fs::path whole = fs::absolute(without_secrets(data)).lexically_normal();
  std::string name = (whole.has_filename() ? whole : whole.parent_path()).stem();
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char letter) { return letter < 128 && std::isalnum(letter) == 0 && letter != '-'; }, '_');
  std::error_code error;
  fs::create_directory("runs", error);
  for (int number = 1; !error; ++number) {
    std::string path =
        fmt::format("runs/{}{}", name.empty() ? "run" : name, number > 1 ? fmt::format("-{}", number) : "");
    if (!fs::exists(fs::symlink_status(path)) && fs::create_directory(path, error)) return path;
  }
  throw Error(fmt::format("cannot make a folder for the run under runs/: {}. Pass --out FOLDER, or --no-save.",
                          error.message()));
}

/// Removes a folder that was made unasked, if the run has been refused before it wrote anything.
struct NewFolder {
  std::string path;
  ~NewFolder() {
    std::error_code full;
    if (path.empty() || std::filesystem::exists(path + "/.owner", full)) return;
    for (const char* name : {"/.lock", ""}) std::filesystem::remove(path + name, full);
  }
};

/// A resumed run goes by its own weights. Those that it began with, or its graph, may have been replaced or removed.
void prefer_own_weights(Settings& settings) {
  tasks::TaskOptions& task = settings.task;
  const std::string own = join_path(settings.fit.out, RunFolder::model);
  if (!settings.fit.resume || !(task.weights || names_onnx_file(task.model)) || !file_system(own).size(own)) return;
  task.weights = own;
  if (names_onnx_file(task.model)) task.model.clear();
}

/// Names the settings that a resumed run has changed, and was allowed to.
void announce_changes(const std::string& path, const std::vector<Setting>& now) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const Setting& setting : now) both[setting.name].second = fmt::format("{}", fmt::join(setting.values, ","));
  try {
    for (const Setting& setting : read_config(path).settings)
      both[setting.name].first = fmt::format("{}", fmt::join(setting.values, ","));
  } catch (const Error&) {  // the checkpoint does without it
    return;
  }
  const auto shown = [](const std::string& value) { return value.empty() ? "not given" : value; };
  for (const auto& [name, values] : both) {
    if (values.first != values.second)
      note(fmt::format("--{} was {}, and is now {}", name, shown(values.first), shown(values.second)));
  }
}

/// Opens the run with a line on it, and writes its config.yaml.
class Opening : public training::Observer {
 public:
  Opening(const Job& job, const tasks::Task& task) : job_(job), task_(task) {}

  void on_begin(const training::Plan& plan) override {
    const tasks::FitOptions& fit = job_.settings.fit;
    const bool finished = plan.steps > 0 && plan.steps_taken >= plan.steps;
    training::on_first_worker(job_.workers, [&] {
      const int64_t batch = fit.batch_size.value_or(task_.recipe.batch_size) * fit.accumulate * job_.workers.count();
      note(fmt::format("{}: {} parameters; {} samples{} on {}; {}", task_.model, with_commas(plan.parameters),
                       with_commas(task_.training->size()),
                       plan.steps == 0
                           ? "; their features, and a last layer for those,"
                           : fmt::format(" in batches of {}; {} steps", with_commas(batch), with_commas(plan.steps)),
                       machine_text(fit.device, job_.workers.count()),
                       fit.folder ? "the run is in " + fit.out : "nothing is saved"));
      if (!fit.folder || finished) return;
      const std::string path = *fit.folder / RunFolder::config;
      if (fit.folder->is_users(RunFolder::config, config_heading))
        return note(path + " is yours, so it stays as it is");
      if (plan.resumed) announce_changes(path, job_.line.to_repeat());
      fit.folder->keep(RunFolder::config, config_heading, config_text({job_.line.to_repeat(), job_.line.format}));
    });
    if (plan.resumed)
      note(fmt::format("{} after {} steps", finished ? "the run has finished" : "resuming",
                       with_commas(plan.steps_taken)));
  }

 private:
  const Job& job_;
  const tasks::Task& task_;
};

void conclude(const Job& job, const tasks::Task& task, const tasks::Fitted& run) {
  const training::Summary& summary = run.summary;
  const tasks::FitOptions& fit = job.settings.fit;
  Json result{{"model", task.model},
              {"steps", summary.steps},
              {"finished", summary.finished},
              {"loss", summary.loss},
              {"parameters", run.network->parameter_count()},
              {"workers", job.workers.count()},
              {"samples_per_second", summary.samples_per_second},
              {"data_wait_share", summary.data_wait_share},
              {"skipped_files", run.skipped_files}};
  std::string text = fmt::format("{} {} steps in {}: loss {:.4f}, {:.1f} samples/s, {:.0f}% waiting for data, {}",
                                 summary.finished ? "trained" : "stopped after", with_commas(summary.steps),
                                 training::clock_text(summary.seconds), summary.loss, summary.samples_per_second,
                                 100 * summary.data_wait_share, add_machine(fit.device, result));
  const bool only_head = run.head && summary.steps == 0, has_weights = summary.samples_per_second != 0;
  if (only_head)
    text = fmt::format("fitted the last layer in {}: loss {:.4f}, {}", training::clock_text(summary.seconds),
                       summary.loss, add_machine(fit.device, result));
  if (!has_weights) text = "stopped before the last layer was fitted";
  if (run.head) result["penalty"] = run.head->rounds[run.head->chosen].penalty;
  if (summary.epoch_loss) {
    result["epoch_loss"] = *summary.epoch_loss;
    text += fmt::format("\nthe last epoch's mean loss: {:.4f}", *summary.epoch_loss);
  }
  if (summary.best_epoch > 0) result["best_epoch"] = summary.best_epoch;
  if (summary.out_of_patience)
    text += fmt::format("\nno epoch after epoch {} did better, so --patience has ended the run", summary.best_epoch);
  if (const auto& scaling = run.skipped_steps_and_loss_scale) {
    result.update({{"skipped_steps", scaling->first}, {"loss_scale", scaling->second}});
    text += fmt::format("\nsteps skipped after an overflow: {}; the loss scale is {}", scaling->first, scaling->second);
  }
  if (summary.scores) {
    add_scores(run.validation.value_or(tasks::Evaluation{*summary.scores}), task.validation.copies, "val_", result);
    text += "\nvalidation " + to_string(*summary.scores);
  }
  if (run.test) {
    add_scores(*run.test, task.test.copies, "test_", result);
    text += "\ntest " + to_string(run.test->scores);
  }
  if (const auto& shown = run.test ? run.test : run.validation; shown && summary.finished) text += recall_text(*shown);
  if (run.skipped_files > 0) text += fmt::format("\nskipped files: {}", run.skipped_files);
  if (fit.folder && fit.folder->holds_earlier_run()) {
    text += "\nthe earlier run in " + fit.out + " is as it was";
  } else if (fit.folder && !has_weights) {
    text += "; --resume --out " + shell_word(fit.out) + " continues the run";
  } else if (fit.folder) {
    result["weights"] = *fit.folder / RunFolder::model;
    text += "\nweights: " + *fit.folder / RunFolder::model +
            (summary.finished ? "" : "; --resume --out " + shell_word(fit.out) + " continues the run");
    if (fit.folder->has(RunFolder::best)) result["best_weights"] = *fit.folder / RunFolder::best;
    if (fit.folder->has(RunFolder::best) && !only_head)
      text +=
          fmt::format("\nbest weights: {}, from {}", *fit.folder / RunFolder::best,
                      summary.best_epoch > 0 ? fmt::format("epoch {}", summary.best_epoch) : "before the first epoch");
    if (task.report && summary.finished && fit.folder->has(RunFolder::report) &&
        !fit.folder->is_users(RunFolder::report, RunFolder::report_mark))
      text += "\nreport: " + (result["report"] = *fit.folder / RunFolder::report).get<std::string>();
  }
  if (job.workers.count() > 1) result["workers_agree"] = summary.workers_agree;
  job.reporter.conclude(result, text);
}

}  // namespace

int train(Job& job) {
  const Stopwatch clock;
  Settings& settings = job.settings;
  tasks::FitOptions& fit = settings.fit;
  if (fit.resume && fit.out.empty()) throw Error("--resume needs --out, with the run's folder.");
  if (settings.task.data.empty() && settings.text.source.empty()) {
    if (settings.task.weights || !fit.out.empty() || job.medium() == Medium::other)
      throw Error(
          "say what to train on, as in `spool train photos/`, or with --data. For noise, pass --data synthetic.");
    settings.task.data = "synthetic";
  }
  training::on_first_worker(job.workers, [&] {
    if (!fit.out.empty()) fit.folder = open_folder(settings);
  });
  prefer_own_weights(settings);
  const tasks::Task task = job.make_task();
  NewFolder made;
  if (fit.out.empty() && settings.saves && !task.options.is_synthetic()) {
    fit.out = training::together(
        job.workers, [&] { return made.path = job.workers.rank() == 0 ? new_folder(task.options.data) : ""; })[0];
    training::on_first_worker(job.workers, [&] { fit.folder = open_folder(settings); });
  }
  if (fit.time_limit) *fit.time_limit -= clock.seconds();

  training::StopOnSignals signals;
  Opening opening(job, task);
  training::ProgressBar bar(fit.report_every);
  fit.observers = {&signals, &opening, &bar, &job.reporter};
  const tasks::Fitted run = tasks::fit(task, fit);

  const std::vector<int> caught = training::together(job.workers, training::stop_signal);
  const int signal = *std::max_element(caught.begin(), caught.end());
  if (signal != SIGPIPE) conclude(job, task, run);
  // The launcher knows why it sent that signal, and mpirun would call any other status a failure.
  return signal == 0 || (signal == SIGUSR1 && is_own_worker()) ? 0 : 128 + signal;
}

}  // namespace spool::app

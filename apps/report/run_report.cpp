#include <spool/apps/report/run_report.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/apps/tasks/descent.hpp>
#include <spool/apps/tasks/scorecard.hpp>

namespace spool::app {

using training::RunFolder;

namespace {

/// Names the settings that a resumed run has changed, and was allowed to.
void announce_changes(const std::string& path, const std::vector<Setting>& now) {
  std::map<std::string, std::pair<std::string, std::string>> both;
  for (const Setting& setting : now) both[setting.name].second = fmt::format("{}", fmt::join(setting.values, ","));
  try {
    for (const Setting& setting : read_config(path))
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

}  // namespace

void RunReport::on_begin(const training::Plan& plan) {
  const bool finished = plan.steps_taken >= plan.steps;
  training::on_first_worker(job_.workers, [&] {
    note(fmt::format("{}: {} parameters; {} samples in batches of {}; {} steps on {}{}", task_.model(),
                     with_commas(task_.network().parameter_count()), with_commas(task_.training_data->size()),
                     with_commas(task_.joint_size()), with_commas(plan.steps),
                     machine_text(job_.settings.machine.device, job_.workers.count()),
                     folder_ != nullptr ? "" : "; without --out, nothing is saved"));
    if (folder_ != nullptr && !finished) save_config(plan.resumed);
  });
  if (plan.resumed)
    note(fmt::format("{} after {} steps", finished ? "the run has finished" : "resuming",
                     with_commas(plan.steps_taken)));
  ProgressBar::on_begin(plan);
}

void RunReport::on_step(const training::Step& step) {
  if (++steps_seen_ == 2) note_plain_steps(job_.settings.machine, stepper_);
  ProgressBar::on_step(step);
}

void RunReport::on_epoch(const training::Epoch& epoch) {
  training::Epoch shown = epoch;
  if (epoch.scores) shown.scores = task_.telling(*epoch.scores);
  ProgressBar::on_epoch(shown);
}

void RunReport::save_config(bool resumed) const {
  const RunConfig& config = job_.config;
  const std::string path = *folder_ / RunFolder::config;
  if (folder_->is_users(RunFolder::config, config_heading)) return note(path + " is yours, so it stays as it is");
  if (resumed) announce_changes(path, config.to_repeat);
  folder_->keep(RunFolder::config, config_heading, config_text(config.to_repeat));
}

void RunReport::conclude(const training::Summary& summary, const Json& review) const {
  const int64_t skipped = task_.skipped();
  Json result{{"model", task_.model()},
              {"steps", summary.steps},
              {"finished", summary.finished},
              {"loss", summary.loss},
              {"parameters", task_.network().parameter_count()},
              {"workers", job_.workers.count()},
              {"samples_per_second", summary.samples_per_second},
              {"data_wait_share", summary.data_wait_share},
              {"skipped_files", skipped}};
  std::string text = fmt::format("{} {} steps in {}: loss {:.4f}, {:.1f} samples/s, {:.0f}% waiting for data, {}",
                                 summary.finished ? "trained" : "stopped after", with_commas(summary.steps),
                                 training::clock_text(summary.seconds), summary.loss, summary.samples_per_second,
                                 100 * summary.data_wait_share, add_machine(job_.settings.machine.device, result));
  if (summary.epoch_loss) {
    result["epoch_loss"] = *summary.epoch_loss;
    text += fmt::format("\nthe last epoch's mean loss: {:.4f}", *summary.epoch_loss);
  }
  if (summary.best_epoch > 0) result["best_epoch"] = summary.best_epoch;
  if (summary.out_of_patience)
    text += fmt::format("\nno epoch after epoch {} did better, so --patience has ended the run", summary.best_epoch);
  if (const auto& scaler = stepper_.scaler) {
    result.update({{"skipped_steps", scaler->skipped_steps()}, {"loss_scale", scaler->current_scale()}});
    text += fmt::format("\nsteps skipped after an overflow: {}; the loss scale is {}", scaler->skipped_steps(),
                        scaler->current_scale());
  }
  if (summary.scores) {
    add_scores(*summary.scores, "val_", result);
    text += "\nvalidation " + to_string(task_.telling(*summary.scores));
    if (review.contains("per_class")) result["val_per_class"] = review["per_class"];
    warn_of_unused_classes(review);
  }
  if (summary.scores) text += review_text(review);
  if (skipped > 0) text += fmt::format("\nskipped files: {}", skipped);
  if (folder_ != nullptr && folder_->holds_earlier_run()) {
    text += "\nthe earlier run in " + folder_->path() + " is as it was";
  } else if (folder_ != nullptr) {
    result["weights"] = *folder_ / RunFolder::model;
    text += "\nweights: " + *folder_ / RunFolder::model + (summary.finished ? "" : "; --resume continues the run");
    if (summary.best_epoch > 0) {
      result["best_weights"] = *folder_ / RunFolder::best;
      text += fmt::format("\nbest weights: {}, from epoch {}", *folder_ / RunFolder::best, summary.best_epoch);
    }
  }
  if (job_.workers.count() > 1) result["workers_agree"] = summary.workers_agree;
  job_.reporter.conclude(result, text);
}

}  // namespace spool::app

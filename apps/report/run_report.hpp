// What `spool train` says at the start of a run, as it goes, and at its end. It also writes the run's config.yaml.
#pragma once

#include <spool/apps/tasks/task.hpp>
#include <spool/training/trainer.hpp>

namespace spool::app {

class RunReport : public training::ProgressBar {
 public:
  /// `folder` is null without --out, and on every worker but the first.
  RunReport(const Job& job, const Task& task, const training::Stepper& stepper, training::RunFolder* folder)
      : ProgressBar(job.settings.output.report_every), job_(job), task_(task), stepper_(stepper), folder_(folder) {}

  void on_begin(const training::Plan& plan) override;
  void on_step(const training::Step& step) override;
  void on_epoch(const training::Epoch& epoch) override;
  void on_note(const std::string& line) override { ProgressBar::on_note(with_flags(line)); }
  /// Hands the result to the job's reporter. `review` is that of the latest validation, if this process has made one.
  void conclude(const training::Summary& summary, const Json& review) const;

 private:
  void save_config(bool resumed) const;

  const Job& job_;
  const Task& task_;
  const training::Stepper& stepper_;
  training::RunFolder* folder_;
  int64_t steps_seen_ = 0;
};

}  // namespace spool::app

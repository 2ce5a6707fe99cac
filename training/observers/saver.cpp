// A kill may come between any two writes. So the metrics and the best weights are written before the checkpoint that
// counts on them, and a resumed run writes again whatever comes after it.
#include <spool/training/observers/saver.hpp>

#include <spool/core/io/file_system.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/training/observers/machine_load.hpp>
#include <spool/training/together.hpp>
#include <system_error>
#include <utility>

namespace spool::detail {

using training::RunFolder;

namespace {

class Recorder : public training::Observer {
 public:
  /// `metrics` is null on every worker but the first.
  Recorder(Loop& loop, Metrics* metrics) : loop_(loop), metrics_(metrics) {}

  void on_begin(const training::Plan& plan) override {
    every_ = loop_.options.record_every.value_or(std::clamp<int64_t>(plan.steps / 200, 1, 100));
  }
  void on_step(const training::Step& step) override {
    if (step.number % every_ == 0) record(step.number, step.epoch);
  }
  void on_epoch(const training::Epoch& epoch) override {
    if (loop_.state.recent.samples > 0) record(loop_.state.step, epoch.number);
  }

 private:
  void record(int64_t step, int64_t epoch) {
    const Tally recent = std::exchange(loop_.state.recent, {});
    training::on_first_worker(loop_.workers, [&] {
      Json figures{{"epoch", epoch},
                   {"learning_rate", loop_.rate_at(step - 1)},
                   {"loss", recent.mean_loss()},
                   {"accuracy", recent.right / recent.samples},
                   {"samples_per_second", recent.samples_per_second()},
                   {"data_wait_share", recent.data_wait_share()}};
      figures.update(load_.read(device_));
      metrics_->add(step, figures);
    });
  }

  Loop& loop_;
  Metrics* metrics_;
  Device device_ = loop_.device();
  int64_t every_ = 1;
  MachineLoad load_;
};

}  // namespace

Saver::Saver(Loop& loop) : loop_(loop) {
  const Workers& workers = loop.workers;
  loop.resumed = training::together(workers, [&] { return workers.rank() == 0 && open(); })[0];
  if (!loop.resumed || workers.count() == 1) return;
  std::vector<Checkpoint::Part> all = parts();
  all.emplace_back("random", generator());
  for (const Checkpoint::Part& part : all) {
    NamedTensors state = workers.broadcast(part.state());
    if (workers.rank() > 0) part.load_state(std::move(state));
  }
}

std::shared_ptr<training::Observer> Saver::recorder() {
  return std::make_shared<Recorder>(loop_, metrics_ ? &*metrics_ : nullptr);
}

std::vector<Checkpoint::Part> Saver::parts() const {
  std::vector<Checkpoint::Part> all = loop_.state.parts();
  all.insert(all.end(), {{"model", loop_.network}, {"optimizer", loop_.optimizer}});
  if (loop_.stepper.scaler) all.emplace_back("loss_scale", *loop_.stepper.scaler);
  if (loop_.average) all.emplace_back("average", *loop_.average);
  all.insert(all.end(), loop_.options.parts.begin(), loop_.options.parts.end());
  return all;
}

Checkpoint::Facts Saver::facts() const {
  if (!loop_.options.facts.empty()) return loop_.options.facts;
  const data::LoaderOptions& loader = loop_.loader.options();
  return {{"the batch size", text((loader.batch_size - 1) / loop_.options.accumulate + 1)},
          {"the loader's seed", text(loader.seed)},
          {"the number of samples", text(loop_.loader.samples())}};
}

bool Saver::open() {
  const training::TrainerOptions& options = loop_.options;
  folder_ = options.folder ? options.folder
                           : std::make_shared<RunFolder>(options.out,
                                                         training::RunFolderOptions{options.resume, options.overwrite});
  if (is_local(options.out) && !folder_->is_locked())
    loop_.note(options.out + " has no locks: if a second run starts there, this one stops");
  checkpoint_.emplace(*folder_ / RunFolder::checkpoint, parts(), facts());
  bool resumed = false;
  try {
    resumed = options.resume && checkpoint_->load();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw Error(
        text(error.what(), "\nThe folder is as it was. ",
             folder_->has(RunFolder::config) ? text("Its ", RunFolder::config, " has the run's settings; ") : "",
             option("weights", *folder_ / RunFolder::model), " with another ", option("out"),
             " starts anew from its weights."));
  }
  folder_->claim(loop_.workers.host(0), resumed);
  RunState& state = loop_.state;
  metrics_.emplace(*folder_, state.records);
  if (folder_->is_users(RunFolder::curves, training::curves_mark))
    loop_.note(*folder_ / RunFolder::curves + " is yours, so it stays as it is");
  follow_validation();
  if (!resumed && options.validation.start) {
    state.last.scores = options.validation.start;
    state.consider_best(0);
    metrics_->add(0, with_scores({{"epoch", 0}}, "val_", *state.last.scores));
  }
  return resumed;
}

/// Scores on other data cannot be compared.
void Saver::follow_validation() {
  const training::Validation& now = loop_.options.validation;
  RunState& state = loop_.state;
  const std::string& before = state.last.digest;
  const bool same =
      state.validation_size == now.samples && (before.empty() || now.digest.empty() || before == now.digest);
  if (!same && loop_.state.step > 0 && folder_->has(RunFolder::best)) {
    const std::string aside = text("best-until-step-", state.step, ".safetensors");
    folder_->write(aside, folder_->read(RunFolder::best));
    file_system(folder_->path()).remove(*folder_ / RunFolder::best);
    loop_.note(text("the validation has changed, so the best weights are chosen anew. Those so far are now ", aside));
  }
  if (!same) {
    state.forget_best();
    state.last.scores.reset();
  }
  // Some stored runs chose by a score "bleu", which is no longer computed. Their metrics have the best's sacrebleu too.
  if (state.last.scores && !state.last.scores->others.empty() && state.last.scores->others[0].first == "bleu" &&
      loop_.options.metadata.contains("spool.format")) {
    const training::History history = metrics_->history();
    state.best_score = history.best() != nullptr ? history.best()->find("val_sacrebleu").value_or(0) : 0;
    state.last.scores->others.erase(state.last.scores->others.begin());
  }
  if (!same || !now.digest.empty()) state.last.digest = now.digest;
  state.validation_size = now.samples;
}

bool Saver::wants_checkpoint() {
  const std::optional<int64_t> every = loop_.options.checkpoint_every;
  const int64_t step = loop_.state.step, saved = loop_.saved_step;
  if (folder_ && folder_->holds_earlier_run()) return step > 0;  // soon, so that `resume` cannot mean that run
  return folder_ && (every ? step / *every > saved / *every : step > saved && unsaved_.seconds() >= 600);
}

void Saver::save_weights(const char* name) const {
  loop_.with_final_weights([&] { save_safetensors(*folder_ / name, {loop_.network.state(), loop_.options.metadata}); });
}

void Saver::on_checkpoint() {
  training::on_first_worker(loop_.workers, [&] {
    if (folder_->holds_earlier_run() && loop_.state.step == 0) return;  // nothing is worth its place yet
    if (const auto name = find_non_finite(loop_.network.state()))
      throw training::Diverged(text("'", *name, "' has become NaN or infinite, so the weights were not saved. Lower ",
                                    option("learning_rate"), "."));
    try {
      // The earlier run goes only once this one's checkpoint has proved that it can be written.
      const std::string trial = folder_->holds_earlier_run() ? *folder_ / "checkpoint.trial" : "";
      if (!trial.empty()) {
        Checkpoint(trial, parts(), facts()).save();
        folder_->drop_earlier_run();
        file_system(trial).remove(trial);
      }
      metrics_->write(!trial.empty());
      loop_.state.records = metrics_->count();
      checkpoint_->save();
      save_weights(RunFolder::model);
    } catch (const std::system_error& error) {
      throw std::runtime_error(text(error.what(), ". Earlier files are whole. Once there is room, repeat the command",
                                    folder_->holds_earlier_run() ? "." : " with " + option("resume") + "."));
    }
  });
  unsaved_ = {};
}

void Saver::on_end(const training::Summary& /*summary*/) {
  if (metrics_) metrics_->write(true);
}

void Saver::on_epoch(const training::Epoch& epoch) {
  if (!epoch.scores) return;
  if (loop_.saved_step == 0) loop_.checkpoint();  // so that there are no best weights without a checkpoint
  training::on_first_worker(loop_.workers, [&] {
    RunState& state = loop_.state;
    if (!folder_->has(RunFolder::best)) {
      state.forget_best();
      state.consider_best(epoch.number);
    }
    Json figures = with_scores({{"epoch", epoch.number}}, "val_", *epoch.scores);
    if (state.last.best_step > 0) figures["best_step"] = state.last.best_step;
    metrics_->add(state.step, figures);
    metrics_->write();
    if (state.last.best_step == state.step) save_weights(RunFolder::best);
  });
}

}  // namespace spool::detail

// spool train: the one training loop.
#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <deque>
#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/saver.hpp>
#include <spool/apps/stepper.hpp>
#include <spool/apps/stopping.hpp>
#include <spool/apps/tally.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/optim/schedule.hpp>

namespace spool::app {
namespace {

optim::Schedule make_schedule(const Settings& settings, int64_t steps, int64_t steps_per_epoch) {
  if ((settings.schedule == "step") == settings.milestones.empty()) {
    throw Error("--schedule step and --milestones go together, as in --schedule step --milestones 30,60,80.");
  }
  const auto in_steps = [&](double epochs) {
    return static_cast<int64_t>(std::llround(epochs * static_cast<double>(steps_per_epoch)));
  };
  const double rate = settings.learning_rate * (settings.scale_learning_rate ? team().count() : 1);
  std::vector<int64_t> milestones;
  for (const double epoch : settings.milestones) milestones.push_back(in_steps(epoch));
  return optim::with_warmup(settings.schedule == "cosine" ? optim::cosine_schedule(rate, steps)
                                                          : optim::step_schedule(rate, milestones, settings.gamma),
                            in_steps(settings.warmup_epochs));
}

class Run {
 public:
  /// `folder` is null without --out, and on every worker but the first.
  Run(Task& task, const TapeOptions& options, RunFolder* folder, const Stopwatch& clock)
      : task_(task),
        settings_(task.settings()),
        clock_(clock),
        stepper_(task, options),
        loader_(task.training_loader()) {
    together([&] {
      plan();
      return nullptr;
    });
    if (!saving_) return;
    std::vector<Checkpoint::Part> parts{{"optimizer", stepper_.optimizer()},
                                        {"loader", bookmark_},
                                        {"step", step_},
                                        {"lead", lead_},
                                        {"workers", workers_},
                                        {"accumulate", accumulate_},
                                        {"validated", validated_},
                                        {"next_rate", next_rate_},
                                        {"loss", loss_},
                                        {"overflows", overflows_},
                                        {"run", run_},
                                        {"epoch", epoch_},
                                        {"recent", recent_},
                                        {"scores", scores_}};
    if (stepper_.scaler()) parts.emplace_back("loss_scale", *stepper_.scaler());
    resumed_ = together([&] { return folder != nullptr && saver_.emplace(*folder, task, parts).resumed(); })[0];
    parts.insert(parts.end(), {{"model", task.network()}, {"random", generator()}});
    for (const Checkpoint::Part& part : resumed_&& team().count() > 1 ? parts : std::vector<Checkpoint::Part>()) {
      NamedTensors state = team().broadcast(part.state());
      if (team().rank() > 0) part.load_state(std::move(state));
    }
    if (workers_ != team().count() || accumulate_ != settings_.accumulate) regroup();
    plan();
  }

  int finish() {
    saved_step_ = first_step_ = step_;
    on_first_worker([&] { introduce(); });
    catch_stop_signals();
    Progress progress(steps_, settings_.report_every, step_);
    try {
      while (!finished_) {
        const int64_t epoch = loader_.epoch() + 1;
        if (!train_epoch(epoch, progress)) break;
        if (validated_ != step_) saving_on_failure([&] { validate(epoch); });
        finished_ = step_ >= steps_ || loader_.epoch() >= epochs_;
      }
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): a resumed run validates again
    }
    if (saving_) save();
    const std::vector<Json> signals = together(stop_signal);
    const int signal = *std::max_element(signals.begin(), signals.end());
    report(signal == SIGPIPE);
    // The launcher knows why it sent that signal, and mpirun would call any other status a failure.
    return signal == 0 || (signal == SIGUSR1 && std::getenv("SPOOL_LAUNCHED") != nullptr) ? 0 : 128 + signal;
  }

 private:
  struct Queued {
    std::function<float()> loss;
    int64_t step, samples;
  };

  /// This worker's next batch, and what the workers have agreed on.
  struct Turn {
    std::optional<data::Batch> batch;
    int64_t samples = 0, terms = 0;
    bool stop = false, save = false;
  };

  void plan() {
    const int64_t per_epoch = loader_.batches_per_epoch();
    steps_ = std::min(settings_.steps.value_or(INT64_MAX / 4),
                      std::min(epochs_, INT64_MAX / 2 / per_epoch) * per_epoch - lead_);
    schedule_ = [schedule = make_schedule(settings_, steps_ + lead_, per_epoch), lead = lead_](int64_t step) {
      return schedule(step + lead);
    };
    record_every_ = settings_.report_every.value_or(std::clamp<int64_t>(steps_ / 200, 1, 100));
  }

  /// An epoch now has another number of steps. The schedule keeps its place in the epochs.
  void regroup() {
    note(
        fmt::format("workers and --accumulate were {} and {}, and are now {} and {}: the bits will differ from an "
                    "uninterrupted run's",
                    workers_, accumulate_, team().count(), settings_.accumulate));
    lead_ = loader_.epoch() * loader_.batches_per_epoch() + loader_.state().at("batch").to_vector<int64_t>()[0] - step_;
    bookmark_.position = loader_.state();
    workers_ = team().count();
    accumulate_ = settings_.accumulate;
  }

  void introduce() const {
    note(fmt::format("{}: {} parameters; {} samples in batches of {}; {} steps on {}{}", task_.model(),
                     with_commas(task_.network().parameter_count()), with_commas(task_.training->size()),
                     with_commas(task_.joint_size()), with_commas(steps_), machine_text(settings_),
                     saving_ ? "" : "; without --out, nothing is saved"));
    if (saving_ && step_ < steps_) saver_->save_config();
    if (!resumed_) return;
    note(fmt::format("{} after {} steps", step_ < steps_ ? "resuming" : "the run has finished", with_commas(step_)));
    if (step_ < steps_ && std::abs(schedule_(step_) - next_rate_) > 1e-3 * next_rate_)
      note(fmt::format("the learning rate jumps from {:.3g} to {:.3g}", next_rate_, schedule_(step_)));
  }

  /// Bad input or a lost server does the run's state no harm, so `action`'s failure need not cost the work.
  template <class Action>
  void saving_on_failure(const Action& action) {
    try {
      action();
    } catch (const Diverged&) {
      throw;
    } catch (const std::exception&) {
      collect(0);
      if (saving_ && step_ > saved_step_) {
        save();
        note(fmt::format("a checkpoint after {} steps is in {}; --resume continues from it", step_, settings_.out));
      }
      throw;
    }
  }

  Turn next_turn() {
    Turn turn;
    const auto prepare = [&] {
      const double waited = loader_.waited_seconds();
      turn.batch = loader_.next();
      const bool any = turn.batch && turn.batch->inputs.defined();
      // Even a time limit that is too short gets one step, so that repeating the command ends the run.
      const bool late = step_ > first_step_ && clock_.seconds() >= settings_.time_limit.value_or(INFINITY);
      return Json{any ? turn.batch->inputs.shape()[0] : 0, any ? task_.terms(*turn.batch) : 0,
                  stop_signal() != 0 || late, saver_ && saver_->due(step_, saved_step_),
                  loader_.waited_seconds() - waited};
    };
    for (const Json& part : together(prepare)) {
      const auto [samples, terms, stop, save, waited] = part.get<std::tuple<int64_t, int64_t, bool, bool, double>>();
      turn = {std::move(turn.batch), turn.samples + samples, turn.terms + terms, turn.stop || stop, turn.save || save};
      add({.waited = waited / team().count()});
    }
    return turn;
  }

  /// Returns false if it was stopped before the end of the epoch or the run.
  bool train_epoch(int64_t epoch, Progress& progress) {
    const bool whole = loader_.state().at("batch").item() == 0;
    const int64_t before = step_;
    task_.network().train();
    lap_ = {};
    Turn turn;
    while (step_ < steps_) {
      turn = {};  // the last batch's memory first
      saving_on_failure([&] { turn = next_turn(); });
      if (!turn.batch && whole && step_ == before) throw Error("none of the training samples could be read.");
      if (!turn.batch || turn.stop) break;
      if (turn.samples == 0) continue;
      if (turn.save) save_if_sound(*turn.batch);
      generator() = Random(~settings_.seed).fork(step_);  // workers may draw different numbers of keys
      queue_.push_back(
          {stepper_.step(*turn.batch, schedule_(step_), turn.terms).item_later(), step_ + 1, turn.samples});
      ++step_;
      bookmark_.position = loader_.state();

      const bool recorded = saving_ && step_ % record_every_ == 0;
      // A step's loss is read once the next step is queued, so that a GPU never waits for the host.
      collect(settings_.device == Device::cpu() || recorded ? 0 : 1);
      progress.advance(turn.samples, fmt::format("epoch {}  loss {:.4f}", epoch, loss_));
      if (recorded) record(epoch);
    }
    collect(0);
    if (turn.stop) return false;
    if (saving_ && recent_.samples > 0) record(epoch);
    return true;
  }

  void add(const Tally& more) {
    for (Tally* tally : {&run_, &epoch_, &recent_}) *tally += more;
  }

  /// Reads the losses of all but the last `left` steps. In fp16 an overflow only skips its step, unless it goes on.
  void collect(size_t left) {
    for (; queue_.size() > left; queue_.pop_front()) {
      const double loss = queue_.front().loss(), samples = static_cast<double>(queue_.front().samples);
      overflows_ = std::isfinite(loss) ? 0 : overflows_ + 1;
      if (overflows_ > (stepper_.scaler() ? 20 : 0)) {
        together([&]() -> Json {
          throw Diverged(fmt::format(
              "the loss became {} at step {}. Lower --learning-rate, or add --clip-norm or --warmup-epochs{}.{}",
              std::isnan(loss) ? "NaN" : "infinite", queue_.front().step + 1 - overflows_,
              stepper_.scaler() ? ", or use --precision bf16" : "",
              saved_step_ > 0 ? fmt::format(" --resume continues from the checkpoint of step {}.", saved_step_) : ""));
        });
      }
      if (overflows_ == 0) add({.loss = (loss_ = loss) * samples, .counted = samples});
      add({.samples = samples, .seconds = std::exchange(lap_, {}).seconds()});
    }
  }

  void record(int64_t epoch) {
    Json figures{{"epoch", epoch}, {"learning_rate", schedule_(step_ - 1)}};
    figures.update(std::exchange(recent_, {}).figures());
    figures.update(load_.read(settings_.device));
    on_first_worker([&] { saver_->add_figures(step_, figures); });
  }

  void validate(int64_t epoch) {
    std::string line = fmt::format("epoch {}: loss {:.4f}", epoch, epoch_.loss / epoch_.counted);
    if (task_.validation) {
      task_.network().eval();
      // Each worker has its own batch-norm statistics. Worker 0's are the ones that are saved.
      if (team().count() > 1) share_buffers();
      scores_.json = task_.evaluate();
      line += "; validation " + scores_text(scores_.json);
      if (saving_ && saved_step_ == 0) save();  // so that there are no best weights without a checkpoint
      if (saving_) on_first_worker([&] { saver_->add_scores(step_, epoch, scores_.json); });
    }
    validated_ = step_;
    epoch_ = {};
    note(line);
  }

  void share_buffers() {
    NamedTensors state = task_.network().state(), buffers = state;
    for (const Parameter& parameter : task_.network().parameters()) buffers.erase(parameter.name());
    for (const auto& [name, tensor] : team().broadcast(buffers)) state[name] = tensor;
    task_.network().load_state(state);
  }

  /// Weights may be finite and still give NaN. They must not replace the last good checkpoint.
  void save_if_sound(const data::Batch& batch) {
    collect(0);
    const std::vector<Json> sound = together([&] { return stepper_.is_sound(batch); });
    if (std::find(sound.begin(), sound.end(), false) == sound.end()) save();
  }

  void save() {
    next_rate_ = schedule_(step_);
    on_first_worker([&] { saver_->save(); });
    saved_step_ = step_;
    lap_ = {};
  }

  bool workers_agree() const {
    const std::vector<Json> digests = together([&] {
      Digest digest;
      for (const Parameter& parameter : task_.network().parameters()) {
        const Tensor value = parameter.value().to(Device::cpu());
        digest.add({static_cast<const char*>(value.data<void>()), static_cast<size_t>(value.bytes())});
      }
      return digest.text();
    });
    return std::count(digests.begin(), digests.end(), digests[0]) == team().count();
  }

  void report(bool unheard) {
    const int64_t skipped = task_.skipped();
    const double rate = run_.samples / run_.seconds, waiting = run_.waited / run_.seconds;
    Json result{{"model", task_.model()},
                {"steps", step_},
                {"finished", finished_},
                {"loss", loss_},
                {"parameters", task_.network().parameter_count()},
                {"workers", team().count()},
                {"samples_per_second", rate},
                {"data_wait_share", waiting},
                {"skipped_files", skipped}};
    std::string text =
        fmt::format("{} {} steps in {}: loss {:.4f}, {:.1f} samples/s, {:.0f}% waiting for data, {}",
                    finished_ ? "trained" : "stopped after", with_commas(step_), clock_text(run_.seconds), loss_, rate,
                    100 * waiting, add_machine(settings_, result));
    if (const auto& scaler = stepper_.scaler()) {
      result.update({{"skipped_steps", scaler->skipped_steps()}, {"loss_scale", scaler->current_scale()}});
      text += fmt::format("\nsteps skipped after an overflow: {}; the loss scale is {}", scaler->skipped_steps(),
                          scaler->current_scale());
    }
    if (!scores_.json.is_null() && validated_ == step_) {
      for (const auto& [name, value] : scores_.json.items()) result["val_" + name] = value;
      text += "\nvalidation " + scores_text(scores_.json);
    }
    if (skipped > 0) text += fmt::format("\nskipped files: {}", skipped);
    if (saving_) {
      result["weights"] = join_path(settings_.out, RunFolder::model);
      text += "\nweights: " + join_path(settings_.out, RunFolder::model) +
              (finished_ ? "" : "; --resume continues the run");
    }
    if (team().count() > 1 && (result["workers_agree"] = workers_agree()) == false)
      note("the workers' parameters have drifted apart. Their processors or libraries may differ");
    if (!unheard) print_result(settings_, result, text);
  }

  Task& task_;
  const Settings& settings_;
  const Stopwatch& clock_;
  Stepper stepper_;
  data::Loader loader_;
  const bool saving_ = !settings_.out.empty();
  const int64_t epochs_ = settings_.epochs.value_or(settings_.steps ? INT64_MAX : 1);
  int64_t steps_ = 0, record_every_ = 1;
  optim::Schedule schedule_;

  // What a checkpoint holds.
  Bookmark bookmark_{loader_};
  int64_t step_ = 0, validated_ = 0, overflows_ = 0;
  int64_t workers_ = team().count(), accumulate_ = settings_.accumulate;
  int64_t lead_ = 0;  // of the batches that have passed, at their present size, over the steps
  double loss_ = NAN, next_rate_ = 0;
  Tally run_, epoch_, recent_;
  Scores scores_;

  int64_t first_step_ = 0, saved_step_ = 0;
  bool resumed_ = false, finished_ = false;
  std::deque<Queued> queue_;
  Stopwatch lap_;
  MachineLoad load_;
  std::optional<Saver> saver_;
};

}  // namespace

int train(const Settings& settings) {
  const Stopwatch clock;
  Settings adjusted = settings;
  std::optional<RunFolder> folder;
  on_first_worker([&] {  // before the data, which may take minutes to open
    if (!settings.out.empty()) folder.emplace(settings);
  });
  // If the weights that a run began with are gone, its own describe the model as well.
  const std::string own = join_path(settings.out, RunFolder::model);
  if (settings.resume && !settings.weights.empty() && file_system(own).size(own) &&
      !file_system(settings.weights).size(settings.weights))
    adjusted.weights = own;
  const auto [task, options] = ready_task(adjusted);
  return Run(*task, options, folder ? &*folder : nullptr, clock).finish();
}

}  // namespace spool::app

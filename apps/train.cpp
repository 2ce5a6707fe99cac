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
  std::vector<int64_t> milestones;
  for (const double epoch : settings.milestones) milestones.push_back(in_steps(epoch));
  return optim::with_warmup(settings.schedule == "cosine"
                                ? optim::cosine_schedule(settings.learning_rate, steps)
                                : optim::step_schedule(settings.learning_rate, milestones, settings.gamma),
                            in_steps(settings.warmup_epochs));
}

/// Sums over some steps.
struct Tally {
  double loss = 0, counted = 0;  // the loss of each sample, and the samples whose loss is finite
  double samples = 0, seconds = 0, waited = 0;

  void operator+=(const Tally& more) {
    *this = {loss + more.loss, counted + more.counted, samples + more.samples, seconds + more.seconds,
             waited + more.waited};
  }
  Json figures() const {
    return {{"loss", loss / counted}, {"samples_per_second", samples / seconds}, {"data_wait_share", waited / seconds}};
  }

  NamedTensors state() const {
    return {{"sums", Tensor::from<double>({5}, {loss, counted, samples, seconds, waited})}};
  }
  void load_state(const NamedTensors& state) {
    const auto* sums = detail::state_entry("Tally", state, "sums", {5}).data<double>();
    *this = {sums[0], sums[1], sums[2], sums[3], sums[4]};
  }
};

/// The loader's position after the last whole step. A batch that failed has moved the loader itself further.
struct Bookmark {
  data::Loader& loader;
  NamedTensors position = loader.state();

  NamedTensors state() const { return position; }
  void load_state(const NamedTensors& state) { loader.load_state(position = state); }
};

/// The last validation's figures.
struct Scores {
  Json json;

  NamedTensors state() const { return {{"json", text_tensor(json.dump())}}; }
  void load_state(const NamedTensors& state) { json = Json::parse(state.at("json").to_vector<uint8_t>()); }
  static Tensor text_tensor(const std::string& text) {
    return Tensor::from<uint8_t>({std::ssize(text)}, {text.begin(), text.end()});
  }
};

class Run {
 public:
  /// `folder` may be null.
  Run(Task& task, const TapeOptions& options, RunFolder* folder, const Stopwatch& clock)
      : task_(task),
        settings_(task.settings()),
        clock_(clock),
        stepper_(task, options),
        loader_(task.loader(task.training, true)),
        epochs_(settings_.epochs.value_or(settings_.steps ? INT64_MAX : 1)),
        steps_(std::min(settings_.steps.value_or(INT64_MAX),
                        std::min(epochs_, INT64_MAX / loader_.batches_per_epoch()) * loader_.batches_per_epoch())),
        schedule_(make_schedule(settings_, steps_, loader_.batches_per_epoch())),
        record_every_(settings_.report_every.value_or(std::clamp<int64_t>(steps_ / 200, 1, 100))) {
    if (folder == nullptr) return;
    std::vector<Checkpoint::Part> parts{{"optimizer", stepper_.optimizer()},
                                        {"loader", bookmark_},
                                        {"step", step_},
                                        {"validated", validated_},
                                        {"next_rate", next_rate_},
                                        {"loss", loss_},
                                        {"overflows", overflows_},
                                        {"run", run_},
                                        {"epoch", epoch_},
                                        {"recent", recent_},
                                        {"scores", scores_}};
    if (stepper_.scaler()) parts.emplace_back("loss_scale", *stepper_.scaler());
    saver_.emplace(*folder, task, std::move(parts));
  }

  int finish() {
    introduce();
    catch_stop_signals();
    Progress progress(steps_, settings_.report_every, step_);
    try {
      while (!stopping()) {
        const int64_t epoch = loader_.epoch() + 1;
        if (!train_epoch(epoch, progress)) break;
        if (validated_ != step_) saving_on_failure([&] { validate(epoch); });
        finished_ = step_ >= steps_ || loader_.epoch() >= epochs_;
        if (finished_) break;
      }
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch): a resumed run validates again
    }
    if (saver_) save();
    if (stop_signal() != SIGPIPE) report();
    return stop_signal() == 0 ? 0 : 128 + stop_signal();
  }

 private:
  struct Queued {
    std::function<float()> loss;
    int64_t step, samples;
  };

  void introduce() {
    note(fmt::format("{}: {} parameters; {} samples in batches of {}; {} steps on {}{}", task_.model(),
                     with_commas(task_.network().parameter_count()), with_commas(task_.training->size()),
                     task_.batch_size(), with_commas(steps_), machine_text(settings_),
                     saver_ ? "" : "; without --out, nothing is saved"));
    saved_step_ = first_step_ = step_;
    if (saver_ && step_ < steps_) saver_->save_config();
    if (!saver_ || !saver_->resumed()) return;
    note(fmt::format("{} after {} steps", step_ < steps_ ? "resuming" : "the run has finished", with_commas(step_)));
    if (step_ < steps_ && schedule_(step_) != next_rate_)
      note(fmt::format("the learning rate jumps from {:.3g} to {:.3g}", next_rate_, schedule_(step_)));
  }

  /// Even a time limit that is too short gets one step, so that repeating the command ends the run.
  bool stopping() const {
    return stop_signal() != 0 || (step_ > first_step_ && clock_.seconds() >= settings_.time_limit.value_or(INFINITY));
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
      if (saver_ && step_ > saved_step_) {
        save();
        note(fmt::format("a checkpoint after {} steps is in {}; --resume continues from it", step_, settings_.out));
      }
      throw;
    }
  }

  /// Returns false if it was stopped before the end of the epoch or the run.
  bool train_epoch(int64_t epoch, Progress& progress) {
    const bool whole = loader_.state().at("batch").item() == 0;
    const int64_t before = step_;
    task_.network().train();
    lap_ = {};
    while (step_ < steps_) {
      std::optional<data::Batch> batch;
      const double waited = loader_.waited_seconds();
      saving_on_failure([&] { batch = loader_.next(); });
      if (!batch && whole && step_ == before) throw Error("none of the training samples could be read.");
      if (!batch) break;
      // Weights may be finite and still give NaN. They must not replace the last good checkpoint.
      if (saver_ && saver_->due(step_, saved_step_)) {
        collect(0);
        if (stepper_.is_sound(*batch)) save();
      }
      const int64_t samples = batch->inputs.shape()[0];
      queue_.push_back({stepper_.step(*batch, schedule_(step_)).item_later(), step_ + 1, samples});
      ++step_;
      bookmark_.position = loader_.state();
      add({.waited = loader_.waited_seconds() - waited});

      const bool stop = stopping();
      const bool recorded = saver_ && step_ % record_every_ == 0;
      // A step's loss is read once the next step is queued, so that a GPU never waits for the host.
      collect(settings_.device == Device::cpu() || stop || recorded ? 0 : 1);
      progress.advance(samples, fmt::format("epoch {}  loss {:.4f}", epoch, loss_));
      if (recorded) record(epoch);
      if (stop && step_ < steps_) return false;
    }
    collect(0);
    if (saver_ && recent_.samples > 0) record(epoch);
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
        throw Diverged(fmt::format(
            "the loss became {} at step {}. Lower --learning-rate, or add --clip-norm or --warmup-epochs{}.{}",
            std::isnan(loss) ? "NaN" : "infinite", queue_.front().step + 1 - overflows_,
            stepper_.scaler() ? ", or use --precision bf16" : "",
            saved_step_ > 0 ? fmt::format(" --resume continues from the checkpoint of step {}.", saved_step_) : ""));
      }
      if (overflows_ == 0) add({.loss = (loss_ = loss) * samples, .counted = samples});
      add({.samples = samples, .seconds = std::exchange(lap_, {}).seconds()});
    }
  }

  void record(int64_t epoch) {
    Json figures{{"epoch", epoch}, {"learning_rate", schedule_(step_ - 1)}};
    figures.update(std::exchange(recent_, {}).figures());
    figures.update(load_.read(settings_.device));
    saver_->add_figures(step_, figures);
  }

  void validate(int64_t epoch) {
    std::string line = fmt::format("epoch {}: loss {:.4f}", epoch, epoch_.loss / epoch_.counted);
    if (task_.validation) {
      task_.network().eval();
      scores_.json = task_.evaluate();
      line += "; validation " + scores_text(scores_.json);
      if (saver_ && saved_step_ == 0) save();  // so that there are no best weights without a checkpoint
      if (saver_) saver_->add_scores(step_, epoch, scores_.json);
    }
    validated_ = step_;
    epoch_ = {};
    note(line);
  }

  void save() {
    next_rate_ = schedule_(step_);
    saver_->save();
    saved_step_ = step_;
    lap_ = {};
  }

  void report() {
    const double rate = run_.samples / run_.seconds, waiting = run_.waited / run_.seconds;
    Json result{{"model", task_.model()},
                {"steps", step_},
                {"finished", finished_},
                {"loss", loss_},
                {"parameters", task_.network().parameter_count()},
                {"workers", 1},
                {"samples_per_second", rate},
                {"data_wait_share", waiting},
                {"skipped_files", task_.skipped()}};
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
    if (task_.skipped() > 0) text += fmt::format("\nskipped files: {}", task_.skipped());
    if (saver_) {
      result["weights"] = join_path(settings_.out, RunFolder::model);
      text += "\nweights: " + join_path(settings_.out, RunFolder::model) +
              (finished_ ? "" : "; --resume continues the run");
    }
    print_result(settings_, result, text);
  }

  Task& task_;
  const Settings& settings_;
  const Stopwatch& clock_;
  Stepper stepper_;
  data::Loader loader_;
  int64_t epochs_, steps_;
  optim::Schedule schedule_;
  int64_t record_every_;

  // What a checkpoint holds.
  Bookmark bookmark_{loader_};
  int64_t step_ = 0, validated_ = 0, overflows_ = 0;
  double loss_ = NAN, next_rate_ = 0;
  Tally run_, epoch_, recent_;
  Scores scores_;

  int64_t first_step_ = 0, saved_step_ = 0;
  bool finished_ = false;
  std::deque<Queued> queue_;
  Stopwatch lap_;
  MachineLoad load_;
  std::optional<Saver> saver_;
};

}  // namespace

int train(const Settings& given) {
  const Stopwatch clock;
  Settings settings = given;
  std::optional<RunFolder> folder;
  if (!settings.out.empty()) folder.emplace(settings);  // before the data, which may take minutes to open
  // If the weights that a run began with are gone, its own describe the model as well.
  if (settings.resume && !settings.weights.empty() && folder->has(RunFolder::model) &&
      !file_system(settings.weights).size(settings.weights))
    settings.weights = *folder / RunFolder::model;
  const std::unique_ptr<Task> task = make_task(settings);
  return Run(*task, build_if_it_fits(*task, task->training->size(), true), folder ? &*folder : nullptr, clock).finish();
}

}  // namespace spool::app

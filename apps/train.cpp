// spool train: the one training loop.
#include <spool/apps/run.hpp>

#include <fmt/format.h>

#include <csignal>
#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/stopping.hpp>
#include <spool/core/io/file_system.hpp>
#include <utility>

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

}  // namespace

Run::Run(Task& task, const TapeOptions& options, RunFolder* folder, const Stopwatch& clock, Reporter& reporter)
    : task_(task),
      settings_(task.settings()),
      clock_(clock),
      reporter_(reporter),
      stepper_(task, options),
      loader_(task.training_loader()) {
  on_every_worker([&] { plan(); });
  if (saving_) open_checkpoint(folder);
}

void Run::plan() {
  const int64_t per_epoch = loader_.batches_per_epoch();
  steps_ = std::min(settings_.steps.value_or(INT64_MAX / 4),
                    std::min(epochs_, INT64_MAX / 2 / per_epoch) * per_epoch - lead_);
  schedule_ = [schedule = make_schedule(settings_, steps_ + lead_, per_epoch), lead = lead_](int64_t step) {
    return schedule(step + lead);
  };
  record_every_ = settings_.report_every.value_or(std::clamp<int64_t>(steps_ / 200, 1, 100));
}

int Run::finish() {
  saved_step_ = first_step_ = step_;
  on_first_worker([&] { introduce(); });
  catch_stop_signals();
  const int64_t epochs = (steps_ + lead_ - 1) / loader_.batches_per_epoch() + 1;
  reporter_.begin(settings_, {std::max<int64_t>(steps_ - step_, 0), epochs, 0});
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

bool Run::train_epoch(int64_t epoch, Progress& progress) {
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
    queue_.push_back({stepper_.step(*turn.batch, schedule_(step_), turn.terms).item_later(), step_ + 1, turn.samples});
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

Run::Turn Run::next_turn() {
  Turn turn;
  const auto prepare = [&] {
    const double waited = loader_.waited_seconds();
    turn.batch = loader_.next();
    const bool any = turn.batch && turn.batch->inputs.defined();
    // Even a time limit that is too short gets one step, so that repeating the command ends the run.
    const bool late = step_ > first_step_ && clock_.seconds() >= settings_.time_limit.value_or(INFINITY);
    return Json{any ? turn.batch->inputs.shape()[0] : 0, any ? task_.terms(*turn.batch) : 0, stop_signal() != 0 || late,
                saver_ && saver_->due(step_, saved_step_), loader_.waited_seconds() - waited};
  };
  for (const Json& part : together(prepare)) {
    const auto [samples, terms, stop, save, waited] = part.get<std::tuple<int64_t, int64_t, bool, bool, double>>();
    turn = {std::move(turn.batch), turn.samples + samples, turn.terms + terms, turn.stop || stop, turn.save || save};
    add({.waited = waited / team().count()});
  }
  return turn;
}

void Run::add(const Tally& more) {
  for (Tally* tally : {&run_, &epoch_, &recent_}) *tally += more;
}

void Run::collect(size_t left) {
  for (; queue_.size() > left; queue_.pop_front()) {
    const double loss = queue_.front().loss(), samples = static_cast<double>(queue_.front().samples);
    overflows_ = std::isfinite(loss) ? 0 : overflows_ + 1;
    if (overflows_ > (stepper_.scaler() ? 20 : 0)) {
      on_every_worker([&] {
        throw Diverged(fmt::format(
            "the loss became {} at step {}. Lower --learning-rate, or add --clip-norm or --warmup-epochs{}.{}",
            std::isnan(loss) ? "NaN" : "infinite", queue_.front().step + 1 - overflows_,
            stepper_.scaler() ? ", or use --precision bf16" : "",
            saved_step_ > 0 ? fmt::format(" --resume continues from the checkpoint of step {}.", saved_step_) : ""));
      });
    }
    if (overflows_ == 0) add({.loss = (loss_ = loss) * samples, .counted = samples});
    const double seconds = std::exchange(lap_, {}).seconds();
    add({.samples = samples, .seconds = seconds});
    reporter_.step({queue_.front().step - first_step_, queue_.front().samples, seconds, loss});
  }
}

void Run::validate(int64_t epoch) {
  std::string line = fmt::format("epoch {}: loss {:.4f}", epoch, epoch_.loss / epoch_.counted);
  if (task_.validation) {
    stepper_.graph().reset();  // for its memory
    task_.network().eval();
    // Each worker has its own batch-norm statistics. Worker 0's are the ones that are saved.
    if (team().count() > 1) task_.network().load_buffers(team().broadcast(task_.network().buffers()));
    scores_.json = task_.evaluate();
    line += "; validation " + scores_text(scores_.json);
    if (saving_ && saved_step_ == 0) save();  // so that there are no best weights without a checkpoint
    if (saving_) on_first_worker([&] { saver_->add_scores(step_, epoch, scores_.json); });
  }
  validated_ = step_;
  reporter_.epoch({epoch, std::llround(epoch_.samples), epoch_.seconds, epoch_.loss / epoch_.counted,
                   task_.validation ? scores_.json : Json()});
  epoch_ = {};
  note(line);
}

int train(const Settings& settings, Reporter& reporter) {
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
  return Run(*task, options, folder ? &*folder : nullptr, clock, reporter).finish();
}

}  // namespace spool::app

// spool train: the one training loop.
#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <deque>
#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/stepper.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/optim/schedule.hpp>

namespace spool::app {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

/// The first of these signals ends the run after its step; a second ends it at once.
void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) sigaction(number, &action, nullptr);
  struct sigaction before {};
  sigaction(SIGHUP, nullptr, &before);
  if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup is respected
}

/// Where the weights will go, or nothing. What would stop their being saved is found now.
std::string prepare_output(const Task& task) {
  const Settings& settings = task.settings();
  if (settings.out.empty()) return "";
  task.save("");
  std::string path = join_path(settings.out, "model.safetensors");
  if (file_system(path).size(path) && !settings.overwrite) {
    throw Error(fmt::format("{} holds a run already. Choose another --out, or pass --overwrite.", settings.out));
  }
  file_system(path).make_folder(settings.out);
  return path;
}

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

struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Run {
 public:
  Run(Task& task, const TapeOptions& options)
      : task_(task),
        settings_(task.settings()),
        stepper_(task, options),
        loader_(task.loader(task.training, true)),
        epochs_(settings_.epochs.value_or(settings_.steps ? INT64_MAX : 1)),
        steps_(std::min(settings_.steps.value_or(INT64_MAX),
                        std::min(epochs_, INT64_MAX / loader_.batches_per_epoch()) * loader_.batches_per_epoch())),
        schedule_(make_schedule(settings_, steps_, loader_.batches_per_epoch())),
        path_(prepare_output(task)),
        progress_(steps_, settings_.report_every) {}

  int finish() {
    note(fmt::format("{}: {} parameters; {} samples in batches of {}; {} steps on {}{}", task_.model(),
                     with_commas(task_.network().parameter_count()), with_commas(task_.training->size()),
                     task_.batch_size(), with_commas(steps_), machine_text(settings_),
                     path_.empty() ? "; without --out, nothing is saved" : ""));
    catch_stop_signals();
    Stopwatch unsaved;
    for (int64_t epoch = 1; !done(); ++epoch) {
      double loss = 0;
      try {
        loss = train_epoch(epoch);
      } catch (const Diverged&) {
        throw;
      } catch (const std::exception&) {  // bad input or a lost server, which has done the weights no harm
        if (!path_.empty() && unsaved.seconds() >= 10) {
          task_.save(path_);
          note(fmt::format("the weights after {} steps are in {}; --weights continues from them", step_, path_));
        }
        throw;
      }
      // Before validation, so that a bad file there cannot cost the work.
      if (!path_.empty() && (done() || unsaved.seconds() >= 60)) {
        task_.save(path_);
        unsaved = {};
      }
      if (stop_signal == 0) validate(epoch, loss);
    }
    report();
    return stop_signal == 0 ? 0 : 128 + stop_signal;
  }

 private:
  struct Queued {
    std::function<float()> loss;
    int64_t step, samples;
  };

  bool done() const { return step_ >= steps_ || loader_.epoch() >= epochs_ || stop_signal != 0; }

  /// Returns the epoch's mean loss.
  double train_epoch(int64_t epoch) {
    const Stopwatch stopwatch;
    const int64_t first_sample = samples_;
    double total = 0;
    double counted = 0;
    // A step's loss is read once the next step is queued, so that a GPU never waits for the host.
    const size_t lag = settings_.device == Device::cpu() ? 0 : 1;
    std::deque<Queued> queue;
    const auto collect = [&](size_t left) {
      for (; queue.size() > left; queue.pop_front()) {
        const Queued& oldest = queue.front();
        if (accept(oldest.loss(), oldest.step)) {
          total += loss_ * static_cast<double>(oldest.samples);
          counted += static_cast<double>(oldest.samples);
        }
        samples_ += oldest.samples;
        progress_.advance(oldest.samples, fmt::format("epoch {}  loss {:.4f}", epoch, loss_));
      }
    };
    task_.network().train();
    for (const data::Batch& batch : loader_) {
      const Tensor loss = stepper_.step(batch, schedule_(step_++));
      queue.push_back({loss.item_later(), step_, batch.inputs.shape()[0]});
      collect(lag);
      if (done()) break;
    }
    collect(0);
    if (samples_ == first_sample) throw Error("none of the training samples could be read.");
    seconds_ += stopwatch.seconds();
    return total / counted;
  }

  /// Whether a step's loss is finite. In fp16 an overflow only skips its step, unless it goes on.
  bool accept(double loss, int64_t step) {
    overflows_ = std::isfinite(loss) ? 0 : overflows_ + 1;
    if (overflows_ > (stepper_.scaler() ? 20 : 0)) {
      throw Diverged(
          fmt::format("the loss became {} at step {}. Lower --learning-rate, or add --clip-norm or --warmup-epochs{}.",
                      std::isnan(loss) ? "NaN" : "infinite", step + 1 - overflows_,
                      stepper_.scaler() ? ", or use --precision bf16" : ""));
    }
    if (overflows_ == 0) loss_ = loss;
    return overflows_ == 0;
  }

  void validate(int64_t epoch, double loss) {
    std::string line = fmt::format("epoch {}: loss {:.4f}", epoch, loss);
    if (task_.validation) {
      task_.network().eval();
      scores_ = task_.evaluate();
      line += "; validation " + scores_text(scores_);
    }
    note(line);
  }

  void report() const {
    const double rate = static_cast<double>(samples_) / seconds_, waiting = loader_.waited_seconds() / seconds_;

    Json result{{"model", task_.model()},
                {"steps", step_},
                {"loss", loss_},
                {"parameters", task_.network().parameter_count()},
                {"workers", 1},
                {"samples_per_second", rate},
                {"data_wait_share", waiting},
                {"skipped_files", task_.skipped()}};
    std::string text = fmt::format("{} {} steps in {}: loss {:.4f}, {:.1f} samples/s, {:.0f}% waiting for data, {}",
                                   stop_signal == 0 ? "trained" : "stopped after", with_commas(step_),
                                   clock_text(seconds_), loss_, rate, 100 * waiting, add_machine(settings_, result));
    if (const auto& scaler = stepper_.scaler()) {
      result.update({{"skipped_steps", scaler->skipped_steps()}, {"loss_scale", scaler->current_scale()}});
      text += fmt::format("\nsteps skipped after an overflow: {}; the loss scale is {}", scaler->skipped_steps(),
                          scaler->current_scale());
    }
    if (!scores_.is_null() && stop_signal == 0) {
      for (const auto& [name, value] : scores_.items()) result["val_" + name] = value;
      text += "\nvalidation " + scores_text(scores_);
    }
    if (task_.skipped() > 0) text += fmt::format("\nskipped files: {}", task_.skipped());
    if (!path_.empty()) {
      result["weights"] = path_;
      text += "\nweights: " + path_;
    }
    print_result(settings_, result, text);
  }

  Task& task_;
  const Settings& settings_;
  Stepper stepper_;
  data::Loader loader_;
  int64_t epochs_, steps_;
  optim::Schedule schedule_;
  std::string path_;
  Progress progress_;

  int64_t step_ = 0, samples_ = 0, overflows_ = 0;
  double loss_ = NAN, seconds_ = 0;
  Json scores_;
};

}  // namespace

int train(const Settings& settings) {
  const std::unique_ptr<Task> task = make_task(settings);
  return Run(*task, build_if_it_fits(*task, task->training->size(), true)).finish();
}

}  // namespace spool::app

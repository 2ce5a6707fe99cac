#include <spool/apps/compat/reporters.hpp>

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <spool/apps/stopping.hpp>
#include <spool/apps/team.hpp>

namespace spool::app::compat {
namespace {

/// A script's lines are its result, and spool's own summary becomes a note. With --json it is the other way round.
class ScriptReporter : public Reporter {
 public:
  void begin(const Settings& settings, const Plan& plan) final {
    json_ = settings.json;
    plan_ = plan;
    open();
  }
  void end(const Settings& settings, const Json& result, const std::string& text) final {
    close(result);
    json_ ? print_result(settings, result, text) : note(text);
  }

 protected:
  virtual void open() {}
  virtual void close(const Json& /*result*/) {}
  const Plan& plan() const { return plan_; }

  void say(const std::string& line) const {
    try {
      json_ ? note(line) : print_result({}, {}, line);
    } catch (const std::system_error&) {
      if (stop_signal() == 0) throw;  // else the reader has gone, and the run is about to save its work
    }
  }
  /// As Keras prints it with verbose=2.
  void say_epoch(const Epoch& epoch) const {
    say(fmt::format("Epoch {}/{}\n{}/{} - {:.0f}s - loss: {:.4f}{}", epoch.number, plan_.epochs, epoch.samples,
                    epoch.samples, epoch.seconds, epoch.loss,
                    epoch.scores.is_null()
                        ? ""
                        : fmt::format(" - val_loss: {:.4f} - val_accuracy: {:.4f}", epoch.scores["loss"].get<double>(),
                                      epoch.scores["accuracy"].get<double>())));
  }

 private:
  bool json_ = false;
  Plan plan_{};
};

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }
double mean_of(const std::vector<double>& values) { return sum_of(values) / static_cast<double>(values.size()); }

class KerasLines : public ScriptReporter {
 public:
  explicit KerasLines(Words banner) : banner_(std::move(banner)) {}

 private:
  void open() override {
    for (const std::string& line : banner_) say(line);
  }
  void epoch(const Epoch& epoch) override { say_epoch(epoch); }

  Words banner_;
};

class MonitorLines : public ScriptReporter {
 public:
  explicit MonitorLines(int64_t interval) : interval_(interval) {}

 private:
  void step(const Step& step) override {
    seconds_ += step.seconds;
    if ((step.number - 1) % interval_ != 0) return;
    memory_.push_back(static_cast<double>(resident_memory()) / (1 << 20));
    say(fmt::format("[*] {} iteration: memory usage {:.2f}MB, consume time {:.4f}s", step.number - 1, memory_.back(),
                    step.seconds));
  }
  void close(const Json& /*result*/) override {
    if (memory_.empty()) return;
    say(fmt::format("consumed time: {}\naverage memory usage: {:.2f}MB\nmaximum memory usage: {:.2f}MB", seconds_,
                    mean_of(memory_), *std::max_element(memory_.begin(), memory_.end())));
  }

  int64_t interval_;
  double seconds_ = 0;
  std::vector<double> memory_;
};

class ThroughputLines : public ScriptReporter {
 public:
  ThroughputLines(int64_t warmup, int64_t every) : warmup_(warmup), every_(every) {}

 private:
  void open() override {
    if (plan().steps == 0) return note("no step is left to time. Raise --num_batches, or add --overwrite");
    if (plan().epochs == 0) warmup_ = plan().warmup;  // bench has its own
    if (warmup_ >= plan().steps)
      note(fmt::format("only {} steps are to be taken, so {} of them warm up", plan().steps,
                       warmup_ = plan().steps / 2));
    say("Step\tImg/sec\ttotal_loss");
  }
  void step(const Step& step) override {
    const int64_t timed = step.number - warmup_;
    if (timed <= 0) return;
    samples_ += static_cast<double>(step.samples);
    seconds_ += step.seconds;
    speeds_.push_back(static_cast<double>(step.samples) / step.seconds);
    if (timed > 1 && timed % every_ != 0) return;

    const double mean = mean_of(speeds_), middle = median(speeds_);
    std::vector<double> squares = speeds_;
    std::vector<double> distances = speeds_;
    for (double& speed : squares) speed = (speed - mean) * (speed - mean);
    for (double& speed : distances) speed = std::abs(speed - middle);
    say(fmt::format("{}\timages/sec: {:.1f} +/- {:.1f} (jitter = {:.1f})\t{:.3f}", timed, samples_ / seconds_,
                    std::sqrt(mean_of(squares) / static_cast<double>(timed)), 1.4826 * median(distances), step.loss));
  }
  void close(const Json& /*result*/) override {
    if (!speeds_.empty()) say(fmt::format("{0:-<64}\ntotal images/sec: {1:.2f}\n{0:-<64}", "", samples_ / seconds_));
  }

  int64_t warmup_, every_;
  double samples_ = 0, seconds_ = 0;
  std::vector<double> speeds_;
};

class StrategyLines : public ScriptReporter {
  void open() override { say(fmt::format("Number of devices: {}\nTraining...", team().count())); }
  void epoch(const Epoch& epoch) override { say_epoch(epoch); }
  void close(const Json& result) override {
    if (result["finished"]) say("Training Done.");
  }
};

class InputLines : public ScriptReporter {
 public:
  explicit InputLines(std::string model) : model_(std::move(model)) {}

 private:
  void open() override { say("Model: " + model_ + "\nWarming up" + (plan().warmup == 0 ? "\nProfiling" : "")); }
  void step(const Step& step) override {
    if (step.number == plan().warmup) say("Profiling");
  }
  void close(const Json& result) override {
    say(fmt::format("Batches/sec = {:.4f}\nImages/sec = {:.2f}", result["batches_per_second"].get<double>(),
                    result["samples_per_second"].get<double>()));
  }

  std::string model_;
};

}  // namespace

std::shared_ptr<Reporter> keras_reporter(Words banner) { return std::make_shared<KerasLines>(std::move(banner)); }
std::shared_ptr<Reporter> monitor_reporter(int64_t interval) { return std::make_shared<MonitorLines>(interval); }
std::shared_ptr<Reporter> throughput_reporter(int64_t warmup, int64_t display_every) {
  return std::make_shared<ThroughputLines>(warmup, display_every);
}
std::shared_ptr<Reporter> strategy_reporter() { return std::make_shared<StrategyLines>(); }
std::shared_ptr<Reporter> input_reporter(std::string model) { return std::make_shared<InputLines>(std::move(model)); }

}  // namespace spool::app::compat

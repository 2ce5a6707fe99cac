#include <spool/apps/compat/reporters.hpp>

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <regex>
#include <spool/training/stop_signals.hpp>

namespace spool::app::compat {
namespace {

using training::Epoch;
using training::Plan;
using training::Step;

/// A script's lines are its result, and spool's own summary becomes a note. With --json it is the other way round.
class ScriptReporter : public Reporter {
 public:
  void on_begin(const Plan& plan) final {
    plan_ = plan;
    open();
  }
  void conclude(const Json& given, const std::string& summary) final {
    Json result = given;
    std::string text = summary;
    if (const std::optional<double> rate = throughput()) {
      result["samples_per_second"] = *rate;
      text = std::regex_replace(text, std::regex("[0-9.]+ samples/s"), fmt::format("{:.2f} samples/s", *rate));
    }
    close(result);
    json_ ? Reporter::conclude(result, text) : note(text);
  }

 protected:
  virtual void open() {}
  virtual void close(const Json& /*result*/) {}
  /// If the script reckons it in its own way, the result gets that figure too.
  virtual std::optional<double> throughput() const { return std::nullopt; }
  bool is_bench() const { return plan_.epochs == 0; }
  /// These count only the steps of this process.
  int64_t steps_to_take() const { return std::max<int64_t>(plan_.steps - plan_.steps_taken, 0); }
  int64_t number_of(const Step& step) const { return step.number - plan_.steps_taken; }

  void say(const std::string& line) const {
    try {
      json_ ? note(line) : print_result(false, {}, line);
    } catch (const std::system_error&) {
      if (training::stop_signal() == 0) throw;  // else the reader has gone, and the run is about to save its work
    }
  }
  /// As Keras prints it with verbose=2.
  void say_epoch(const Epoch& epoch) const {
    say(fmt::format("Epoch {}/{}\n{}/{} - {:.0f}s - loss: {:.4f}{}", epoch.number, plan_.epochs, epoch.samples,
                    epoch.samples, epoch.seconds, epoch.loss,
                    epoch.scores ? fmt::format(" - val_loss: {:.4f} - val_accuracy: {:.4f}", epoch.scores->loss,
                                               epoch.scores->others.at(0).second)
                                 : ""));
  }

 private:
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
  void on_epoch(const Epoch& epoch) override { say_epoch(epoch); }

  Words banner_;
};

class MonitorLines : public ScriptReporter {
 public:
  explicit MonitorLines(int64_t interval) : interval_(interval) {}

 private:
  void on_step(const Step& step) override {
    seconds_ += step.seconds;
    if ((number_of(step) - 1) % interval_ != 0) return;
    memory_.push_back(static_cast<double>(resident_memory()) / (1 << 20));
    say(fmt::format("[*] {} iteration: memory usage {:.2f}MB, consume time {:.4f}s", number_of(step) - 1,
                    memory_.back(), step.seconds));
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
  ThroughputLines(int64_t warmup, int64_t every) : untimed_(warmup), every_(every) {}

 private:
  void open() override {
    if (steps_to_take() == 0) return note("no step is left to time. Raise --num_batches, or add --overwrite");
    if (is_bench()) untimed_ = warmup_;  // bench has its own
    if (untimed_ >= steps_to_take())
      note(fmt::format("only {} steps are to be taken, so {} of them warm up", steps_to_take(),
                       untimed_ = steps_to_take() / 2));
    say("Step\tImg/sec\ttotal_loss");
  }
  void on_step(const Step& step) override {
    const int64_t timed = number_of(step) - untimed_;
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
  std::optional<double> throughput() const override {
    return speeds_.empty() ? std::nullopt : std::optional(samples_ / seconds_);
  }

  int64_t untimed_, every_;
  double samples_ = 0, seconds_ = 0;
  std::vector<double> speeds_;
};

class StrategyLines : public ScriptReporter {
  void open() override { say(fmt::format("Number of devices: {}\nTraining...", workers_)); }
  void on_epoch(const Epoch& epoch) override { say_epoch(epoch); }
  void close(const Json& result) override {
    if (result["finished"]) say("Training Done.");
  }
};

/// spool's own lines follow the first.
class SlimLines : public Reporter {
 public:
  explicit SlimLines(const std::string& model) : line_("Model: " + model) {}
  void on_begin(const Plan& /*plan*/) override { json_ ? note(line_) : print_result(false, {}, line_); }

 private:
  std::string line_;
};

class InputLines : public ScriptReporter {
 public:
  explicit InputLines(std::string model) : model_(std::move(model)) {}

 private:
  void open() override { say("Model: " + model_ + "\nWarming up" + (warmup_ == 0 ? "\nProfiling" : "")); }
  void on_step(const Step& step) override {
    if (number_of(step) == warmup_) say("Profiling");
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
std::shared_ptr<Reporter> slim_reporter(const std::string& model) { return std::make_shared<SlimLines>(model); }
std::shared_ptr<Reporter> input_reporter(std::string model) { return std::make_shared<InputLines>(std::move(model)); }

}  // namespace spool::app::compat

// Progress on standard error.
#pragma once

#include <spool/training/observer.hpp>
#include <spool/training/stopwatch.hpp>

namespace spool::training {

/// A bar with the rate and the time left on a terminal. Elsewhere, a plain line every ten seconds; with `every`, a
/// plain line every so many steps.
class Progress {
 public:
  explicit Progress(int64_t steps, std::optional<int64_t> every = {}, int64_t first = 0)
      : steps_(steps), first_(first), done_(first), every_(every) {}
  ~Progress() { erase(); }

  /// One more step is done.
  void advance(int64_t samples, const std::string& status);

  /// Prints a line in place of the bar, which comes back at the next step. Web addresses lose their secrets.
  static void note(const std::string& line);
  /// For `download_model`.
  static void show_download(const std::string& file, int64_t done, int64_t size);
  /// Takes the bar away, before other output.
  static void erase();
  /// Turns bars and notes off, as for every worker but the first.
  static void set_silent(bool on);
  static bool is_silent();

 private:
  int64_t steps_, first_, done_, samples_ = 0;
  std::optional<int64_t> every_;
  Stopwatch running_, silent_;
};

/// Shows the first worker's Progress, a line for each epoch, and the trainer's notes.
class ProgressBar : public Observer {
 public:
  explicit ProgressBar(std::optional<int64_t> every = {}) : every_(every) {}

  void on_begin(const Plan& plan) override;
  void on_step(const Step& step) override;
  void on_epoch(const Epoch& epoch) override;
  void on_end(const Summary& /*summary*/) override { progress_.reset(); }
  void on_note(const std::string& line) override;
  void on_batch(const char* work, int64_t done, int64_t batches, int64_t samples) override;

 private:
  std::optional<int64_t> every_;
  std::optional<Progress> progress_, other_work_;
  bool shown_ = true;
};

}  // namespace spool::training

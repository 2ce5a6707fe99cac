#include <spool/training/progress.hpp>

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <spool/core/error.hpp>

namespace spool::training {
namespace {

std::atomic<bool> bar_is_drawn = false, silent = false;

void write_error(const std::string& text) {
  if (!silent) static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

void draw_bar(double fraction, const std::string& text) {
  winsize window{};
  const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
  const int width = std::clamp(columns - 4 - static_cast<int>(text.size()), 5, 30);
  const int filled = static_cast<int>(std::min(fraction, 1.0) * width);
  const std::string line = "[" + std::string(filled, '#') + std::string(width - filled, '.') + "] " + text;
  write_error("\r" + line.substr(0, columns - 1) + "\033[K");
  bar_is_drawn = true;
}

}  // namespace

void Progress::set_silent(bool on) { silent = on; }
bool Progress::is_silent() { return silent; }

void Progress::erase() {
  if (bar_is_drawn.exchange(false)) write_error("\r\033[K");
}

void Progress::note(const std::string& line) {
  erase();
  write_error(printable(without_secrets(line), "\n\t") + "\n");
}

void Progress::show_download(const std::string& file, int64_t done, int64_t size) {
  const std::string text =
      fmt::format("{}: {:.1f} of {:.1f} MB", file, static_cast<double>(done) / 1e6, static_cast<double>(size) / 1e6);
  if (done >= size) return size < 1'000'000 ? erase() : note("downloaded " + file);
  static Stopwatch silent_for;
  if (isatty(STDERR_FILENO) != 0) return draw_bar(static_cast<double>(done) / static_cast<double>(size), text);
  if (silent_for.seconds() >= 10) note(text), silent_for = {};
}

void Progress::advance(int64_t samples, const std::string& status) {
  ++done_;
  samples_ += samples;
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  const bool line = every_ ? done_ % *every_ == 0 : !terminal && silent_.seconds() >= 10;
  if (!line && !(terminal && silent_.seconds() >= 0.1)) return;
  silent_ = {};
  const double seconds = running_.seconds(), fraction = static_cast<double>(done_) / static_cast<double>(steps_);
  const std::string text = fmt::format(
      "step {}/{}  {}  {:.1f} samples/s  {} left", done_, steps_, status, static_cast<double>(samples_) / seconds,
      clock_text(seconds * static_cast<double>(steps_ - done_) / static_cast<double>(done_ - first_)));
  line ? note(text) : draw_bar(fraction, text);
}

void ProgressBar::on_begin(const Plan& plan) {
  shown_ = plan.worker == 0;
  if (shown_) progress_.emplace(plan.steps, every_, plan.steps_taken);
}

void ProgressBar::on_step(const Step& step) {
  if (progress_) progress_->advance(step.samples, fmt::format("epoch {}  loss {:.4f}", step.epoch, step.loss));
}

void ProgressBar::on_epoch(const Epoch& epoch) {
  on_note(fmt::format("epoch {}: loss {:.4f}{}", epoch.number, epoch.loss,
                      epoch.scores ? "; validation " + to_string(*epoch.scores) : ""));
}

void ProgressBar::on_batch(const char* work, int64_t done, int64_t batches, int64_t samples) {
  if (done == 1 || !other_work_) other_work_.emplace(batches, std::nullopt, done - 1);
  if (shown_) other_work_->advance(samples, work);
  if (done == batches) other_work_.reset();
}

void ProgressBar::on_note(const std::string& line) {
  if (shown_) Progress::note(line);
}

}  // namespace spool::training

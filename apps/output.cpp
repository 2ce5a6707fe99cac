#include <spool/apps/output.hpp>

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <spool/apps/team.hpp>
#include <system_error>
#include <utility>

namespace spool::app {
namespace {

bool bar_is_drawn = false, silent = false;

void write_error(const std::string& text) {
  if (!silent) static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

void erase_bar() {
  if (std::exchange(bar_is_drawn, false)) write_error("\r\033[K");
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

void print_result(const Settings& settings, const Json& object, const std::string& text) {
  if (silent) return;
  erase_bar();
  const std::string line = (settings.json ? object.dump(-1, ' ', false, Json::error_handler_t::replace) : text) + "\n";
  if (std::fwrite(line.data(), line.size(), 1, stdout) != 1 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

void set_silent(bool on) { silent = on; }

void note(const std::string& line) {
  erase_bar();
  write_error(detail::without_secrets(line) + "\n");
}

std::string machine_text(const Settings& settings) {
  const std::string several = team().count() > 1 ? fmt::format("{} workers, the first with ", team().count()) : "";
  if (settings.device == Device::cpu())
    return fmt::format("{}{} thread{} ({})", several, thread_count(), thread_count() > 1 ? "s" : "", instruction_set());
  return fmt::format("{}{} ({}, {})", several, to_string(settings.device),
                     find_gpus().devices.at(settings.device.index()).name, to_string(current_precision()));
}

std::string add_machine(const Settings& settings, Json& result) {
  const int64_t resident = mebibytes(peak_resident_memory()),
                tensors = mebibytes(memory_use(settings.device).peak_bytes);
  result.update({{"device", to_string(settings.device)},
                 {"precision", to_string(current_precision())},
                 {"peak_rss_mib", resident},
                 {"peak_tensor_mib", tensors}});
  return fmt::format(
      "peak memory {} MiB{}", with_commas(resident),
      settings.device == Device::cpu() ? "" : fmt::format(", and {} MiB on the GPU", with_commas(tensors)));
}

std::string with_commas(int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string shell_word(const std::string& text) {
  const auto plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || std::strchr("-_./:,+@", letter) != nullptr);
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), plain)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string{letter};
  return word + "'";
}

std::string clock_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

int64_t mebibytes(int64_t bytes) { return (bytes + (1 << 20) - 1) >> 20; }

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

Progress::~Progress() { erase_bar(); }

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

}  // namespace spool::app

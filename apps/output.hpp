// What the program prints: results on standard output, notes and progress on standard error.
#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <spool/apps/settings.hpp>

namespace spool::app {

using Json = nlohmann::ordered_json;

/// Prints `object` on one line with --json, else `text`.
void print_result(const Settings& settings, const Json& object, const std::string& text);
/// Turns results, notes and progress off, for every worker but the first.
void set_silent(bool on);
/// A line on standard error.
void note(const std::string& line);

/// "2 threads (avx2)" or "cuda:0 (NVIDIA H100, bf16)".
std::string machine_text(const Settings& settings);
/// Adds the device and the peaks of memory to a result, and returns "peak memory 120 MiB".
std::string add_machine(const Settings& settings, Json& result);

/// 1234567 -> "1,234,567".
std::string with_commas(int64_t number);
/// Quoted, if need be, so that a shell takes it as it is.
std::string shell_word(const std::string& text);
/// 75 -> "1:15".
std::string clock_text(double seconds);
int64_t mebibytes(int64_t bytes);
double median(std::vector<double> values);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A bar with the rate and the time left on a terminal. Elsewhere, a plain line every ten seconds; with `every`, a
/// plain line every so many steps.
class Progress {
 public:
  explicit Progress(int64_t steps, std::optional<int64_t> every = {}, int64_t first = 0)
      : steps_(steps), first_(first), done_(first), every_(every) {}
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// One more step is done.
  void advance(int64_t samples, const std::string& status);

 private:
  int64_t steps_, first_, done_, samples_ = 0;
  std::optional<int64_t> every_;
  Stopwatch running_, silent_;
};

}  // namespace spool::app

// Private: a run's figures over time, as metrics.jsonl, TensorBoard's events, and curves.svg.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <spool/data/events.hpp>
#include <spool/training/history.hpp>
#include <spool/training/run_folder.hpp>
#include <spool/training/stopwatch.hpp>

namespace spool::detail {

using Json = nlohmann::ordered_json;

class Metrics {
 public:
  /// Keeps the folder's first `kept` records. The others came after the checkpoint, and their steps are taken again.
  Metrics(training::RunFolder& folder, int64_t kept);

  /// One record: numbers by name, to which the step and the time are added. A disk gets it at once.
  void add(int64_t step, const Json& figures);
  /// Writes all that has been added, and draws the curves.
  void write();
  int64_t count() const { return std::ssize(records_); }

 private:
  void flush();

  training::RunFolder& folder_;
  std::optional<data::EventFile> events_;  // once the files have been begun
  std::vector<Json> records_;
  size_t written_ = 0;
  training::Stopwatch since_flush_;
};

/// The sound ones among the first lines of a metrics.jsonl.
std::vector<Json> parse_records(const std::string& text, int64_t most_lines);
training::History history_of(std::string name, const std::vector<Json>& records);

/// What a picture of `draw_curves` has near its start, and one from elsewhere has not.
constexpr const char* curves_mark =
    "font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n";

}  // namespace spool::detail

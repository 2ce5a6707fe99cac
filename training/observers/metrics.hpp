// Private: a run's figures over time, as metrics.jsonl, TensorBoard's events, and curves.svg.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <spool/data/events.hpp>
#include <spool/training/history.hpp>
#include <spool/training/observer.hpp>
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
  /// Writes all that has been added. Drawing the curves takes longer as the run goes on, so unless they are `due`, it
  /// is done only as often as keeps it to a small share of the time.
  void write(bool due = false);
  training::History history() const;
  int64_t count() const { return std::ssize(records_); }

 private:
  void flush();

  training::RunFolder& folder_;
  std::optional<data::EventFile> events_;  // once the files have been begun
  std::vector<Json> records_;
  size_t written_ = 0;
  training::Stopwatch since_flush_, since_drawing_;
  double drawing_seconds_ = 0;
};

Json with_scores(Json figures, const std::string& prefix, const training::Scores& scores);

/// The sound ones among the first lines of a metrics.jsonl.
std::vector<Json> parse_records(const std::string& text, int64_t most_lines);
training::History history_of(std::string name, const std::vector<Json>& records);

}  // namespace spool::detail

// Private: a run's figures over time, as metrics.jsonl, TensorBoard's events, and curves.svg.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/data/events.hpp>
#include <spool/training/run_folder.hpp>
#include <spool/training/stopwatch.hpp>

namespace spool::detail {

using Json = nlohmann::ordered_json;

class Metrics {
 public:
  /// Keeps the folder's first `kept` records. The others came after the checkpoint, and their steps are taken again.
  Metrics(const training::RunFolder& folder, int64_t kept);

  /// One record: numbers by name, to which the step and the time are added. A disk gets it at once.
  void add(int64_t step, const Json& figures);
  /// Writes all that has been added, and draws the curves.
  void write();
  int64_t count() const { return std::ssize(records_); }

 private:
  void remember(Json record);
  void flush();

  const training::RunFolder& folder_;
  data::EventFile events_;
  std::vector<Json> records_;
  std::string unwritten_;
  training::Stopwatch since_flush_;
};

/// The loss and the validation scores of such records, as SVG.
std::string draw_curves(const std::vector<Json>& records);

}  // namespace spool::detail

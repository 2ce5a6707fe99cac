// A run's figures over time: metrics.jsonl, TensorBoard's events, and curves.svg.
#pragma once

#include <spool/apps/output.hpp>
#include <spool/apps/run_folder.hpp>
#include <spool/data/events.hpp>

namespace spool::app {

class Metrics {
 public:
  /// Keeps the folder's first `kept` records. The others came after the checkpoint, and their steps are taken again.
  Metrics(const RunFolder& folder, int64_t kept);

  /// One record: numbers by name, to which the step and the time are added. A disk gets it at once.
  void add(int64_t step, const Json& figures);
  /// Writes all that has been added, and draws the curves.
  void write();
  int64_t count() const { return std::ssize(records_); }

 private:
  void remember(Json record);
  void flush();

  const RunFolder& folder_;
  data::EventFile events_;
  std::vector<Json> records_;
  std::string unwritten_;
  Stopwatch since_flush_;
};

/// The loss and the validation scores of such records, as SVG.
std::string draw_curves(const std::vector<Json>& records);

/// What the machine is doing.
class MachineLoad {
 public:
  /// Memory, the CPU's use since the last call, and on CUDA each GPU's use, memory and power, if NVML tells them.
  Json read(Device device);

 private:
  static double processor_seconds();

  Stopwatch since_;
  double processor_seconds_ = processor_seconds();
};

}  // namespace spool::app

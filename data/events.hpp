// Writes figures to the event files that TensorBoard reads.
#pragma once

#include <cstdint>
#include <string>

namespace spool::data {

/// A new event file in a folder that exists, on any file system.
class EventFile {
 public:
  explicit EventFile(const std::string& folder);

  /// One point of the curve `tag`. `time` is in seconds since 1970.
  void add(const std::string& tag, int64_t step, double value, double time = now());
  /// Writes what was added. Nothing else does.
  void flush();

  static double now();

 private:
  std::string path_, unwritten_;
};

}  // namespace spool::data

// A tape's memory budget, and what keeping to it has cost.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace spool {

struct TapeOptions {
  /// The most bytes that all tensors may take, weights and gradients included, on the device of the recorded ops. The
  /// results do not change. An op that cannot fit throws OutOfMemory. With 0, the tape holds as little as it can and
  /// never throws: the peak of such a step on `meta` is the least budget that works.
  std::optional<int64_t> memory_budget = {};
  /// A folder on a disk, where the CPU's values may wait instead of being computed again. A GPU's wait on the host.
  std::string spill_dir = {};
};

/// What a tape has done so far. Work is an estimate of time, from arithmetic and bytes.
struct TapeStatistics {
  int64_t replays = 0, spills = 0, prefetches = 0;
  double recorded_work = 0, replayed_work = 0;
};

}  // namespace spool

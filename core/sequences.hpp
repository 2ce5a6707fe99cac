// Sequences: which rows of a tensor belong to which sequence, so that a batch needs no padding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace spool {

/// Sequence i has the rows from starts[i] up to starts[i + 1].
struct Sequences {
  std::vector<int64_t> starts = {0};
  /// If given, those are places in this list, which names the rows. So sequences can share rows, as in a cache.
  std::vector<int64_t> rows = {};

  /// `count` sequences of one length.
  static Sequences even(int64_t count, int64_t length) {
    Sequences all;
    while (all.count() < count) all.add(length);
    return all;
  }
  void add(int64_t length) { starts.push_back(starts.back() + length); }

  int64_t count() const { return std::ssize(starts) - 1; }
  int64_t length(int64_t sequence) const { return starts[sequence + 1] - starts[sequence]; }
  int64_t total() const { return starts.back(); }
  int64_t longest() const {
    int64_t most = 0;
    for (int64_t i = 0; i < count(); ++i) most = std::max(most, length(i));
    return most;
  }
  int64_t row(int64_t sequence, int64_t position) const {
    return rows.empty() ? starts[sequence] + position : rows[starts[sequence] + position];
  }
};

}  // namespace spool

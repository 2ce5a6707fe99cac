// Row lookups, which serve embeddings and pack sequences.
#pragma once

#include <spool/core/cuda/elementwise.hpp>
#include <spool/core/cuda/tiles.hpp>
#include <spool/core/error.hpp>

namespace spool::cuda {

inline void take_rows(const Lookup& lookup, In table, float* out) {
  Fault* fault = context().fault;
  for_each(lookup.count * lookup.columns, [=] __device__(int64_t i) {
    const int64_t row = lookup.indices[i / lookup.columns];
    if (row < -1 || row >= lookup.rows) *fault = {Fault::Kind::row, row, lookup.rows};
    out[i] = 0 <= row && row < lookup.rows ? read(table, row * lookup.columns + i % lookup.columns) : 0;
  });
}

/// Atomic additions would come in any order. Instead, the rows with one index are chained, and the first one's threads
/// add them up. Finding the chains takes count^2 comparisons, which is milliseconds for 100,000 rows.
inline void add_rows(const Lookup& lookup, In rows, Out table) {
  const int64_t count = lookup.count, columns = lookup.columns;
  if (count == 0) return;
  if (lookup.distinct) {
    return for_each(count * columns, [=] __device__(int64_t i) {
      const int64_t row = lookup.indices[i / columns], at = row * columns + i % columns;
      if (row >= 0) write(table, at, read(table, at) + read(rows, i));
    });
  }
  detail::require(count <= 1 << 24, "embedding", "a GPU takes up to 2^24 indices at once, not ", count, ".");
  const Scratch links(count * 8), marks(count);
  auto* next = links.data<int64_t>();
  auto* follows = marks.data<bool>();
  clear(follows, count);
  const Tiles tiles({count, count / 16, 1}, 0);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const int64_t i = thread / tiles.lanes;
    int64_t j = i + 1 + tiles.lane();  // each lane finds its nearest match
    while (j < count && lookup.indices[j] != lookup.indices[i]) j += tiles.lanes;
    j = i - static_cast<int64_t>(tiles.join<Max, 1>({static_cast<float>(i - j)})[0]);
    if (i >= count || tiles.lane() != 0) return;
    next[i] = j;
    if (j < count) follows[j] = true;
  });
  for_each(count * columns, [=] __device__(int64_t at) {
    const int64_t first = at / columns, column = at - first * columns, row = lookup.indices[first];
    if (follows[first] || row < 0 || row >= lookup.rows) return;
    float sum = read(table, row * columns + column);
    for (int64_t i = first; i < count; i = next[i]) sum += read(rows, i * columns + column);
    write(table, row * columns + column, sum);
  });
}

}  // namespace spool::cuda

// One way to share out an array among a grid's threads, for every sum. Its order follows from the sizes and the kind of
// GPU, never from timing: no number is added atomically.
#pragma once

#include <spool/core/cuda/grid.hpp>

namespace spool::cuda {

struct Sum {
  static constexpr float start = 0;
  __device__ static float join(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float start = -INFINITY;
  __device__ static float join(float a, float b) { return larger(a, b); }
};

/// A thread's share of an array (outer, rows, vectors): of one column, every `step`th row from `first` on.
struct Place {
  int64_t outer, chunk, column, first, last, step;
  bool leads;  // it is the one that writes its lanes' result
};

/// Where the chunks of a sum meet.
struct Meeting {
  float* partial;
  unsigned* counters;
};

/// A group of threads is `width` columns wide, so that its loads are side by side, and `lanes` rows deep. A strip of
/// columns may have several groups, its `chunks`. They take the rows in turns, so that all move through memory
/// together.
struct Tiles {
  int64_t outer, rows, vectors, strips, chunks;
  int width = 1, lanes = 1;

  /// There are enough chunks to give each multiprocessor up to `blocks_each` blocks; with 0, there is one.
  Tiles(Axis sizes, int64_t blocks_each, int widest = 32)
      : outer(sizes.outer), rows(sizes.length), vectors(sizes.inner) {
    while (width < min(vectors, widest)) width *= 2;
    while (width * lanes < block_size && 4 * lanes < rows) lanes *= 2;
    strips = divide_up(vectors, width);
    const int64_t blocks = min(blocks_each * context().multiprocessors, Counters::count);
    chunks = max(1, min(rows / (4 * lanes), blocks / max(1, outer * strips)));
  }

  int64_t threads() const { return outer * chunks * strips * width * lanes; }

  __device__ Place place(int64_t thread) const {
    const int64_t group = thread / (width * lanes), part = group / strips, chunk = part % chunks;
    const int64_t column = group % strips * width + static_cast<int>(threadIdx.x) % width;
    const bool inside = part < outer * chunks && column < vectors;
    return {part / chunks,     chunk,          inside ? column : 0,  chunk * lanes + lane(),
            inside ? rows : 0, chunks * lanes, inside && lane() == 0};
  }

  __device__ int lane() const { return static_cast<int>(threadIdx.x) / width % lanes; }

  /// Gives each lane of a column the result of all of them. Every thread of the block must call it.
  template <class Join, int N>
  __device__ Vector<N> join(Vector<N> own) const {
    if (lanes == 1) return own;
    __shared__ float shared[N][block_size];
    const int me = static_cast<int>(threadIdx.x), my_lane = lane();
    for (int half = lanes / 2; half > 0; half /= 2) {
      if (half <= my_lane && my_lane < 2 * half) each<N>([&](int k) { shared[k][me] = own[k]; });
      __syncthreads();
      if (my_lane < half) each<N>([&](int k) { own[k] = Join::join(own[k], shared[k][me + half * width]); });
    }
    if (my_lane == 0) each<N>([&](int k) { shared[k][me] = own[k]; });
    __syncthreads();
    each<N>([&](int k) { own[k] = shared[k][me - my_lane * width]; });
    __syncthreads();
    return own;
  }

  /// Joins term(row) over the rows of the place's chunk.
  template <class Join, class Term>
  __device__ float join_rows(const Place& place, const Term& term) const {
    float total = Join::start;
    SPOOL_UNROLL_FOUR
    for (int64_t row = place.first; row < place.last; row += place.step) total = Join::join(total, term(row));
    return join<Join, 1>({total})[0];
  }

  /// Joins over the lanes and the chunks. Returns true in the one thread of each column whose `own` is then the result.
  /// Every thread of the block must call it. With several chunks, a block is one group.
  template <class Join, int N>
  __device__ bool join_all(const Place& at, const Meeting& meeting, Vector<N>& own) const {
    own = join<Join>(own);
    if (chunks == 1) return at.leads;
    const auto slot = [&](int64_t chunk) { return ((at.outer * chunks + chunk) * vectors + at.column) * N; };
    if (at.leads) store_as<N, float>(meeting.partial, slot(at.chunk), own);
    if (!finishes_last(meeting.counters + at.outer * strips + blockIdx.x % strips, chunks)) return false;
    own = repeat<N>(Join::start);
    SPOOL_UNROLL_FOUR
    for (int64_t chunk = lane(); chunk < chunks; chunk += lanes) {
      const Vector<N> part = load_as<N, float>(meeting.partial, slot(chunk));
      each<N>([&](int k) { own[k] = Join::join(own[k], part[k]); });
    }
    own = join<Join>(own);
    return at.leads;
  }
};

/// Queues body(place, meeting) for each thread of the tiles, for a `join_all` of `floats` numbers.
template <class Body>
void launch_sum(const Tiles& tiles, int64_t floats, Body body) {
  const Scratch partial(tiles.chunks > 1 ? tiles.outer * tiles.chunks * tiles.vectors * floats * 4 : 0);
  const Meeting meeting{partial.data(), per_gpu<Counters>().all};
  launch(tiles.threads(), [=] __device__(int64_t thread) { body(tiles.place(thread), meeting); });
}

/// Calls use(row, fetch(row)) for the rows of a place, with `Depth` fetches under way at once.
template <int Depth, class Fetch, class Use>
__device__ __forceinline__ void stream_rows(Place at, const Fetch& fetch, const Use& use) {
  for (; at.first + (Depth - 1) * at.step < at.last; at.first += Depth * at.step) {
    decltype(fetch(at.first)) fetched[Depth];
    each<Depth>([&](int k) { fetched[k] = fetch(at.first + k * at.step); });
    each<Depth>([&](int k) { use(at.first + k * at.step, fetched[k]); });
  }
  if constexpr (Depth > 1) stream_rows<Depth == 8 ? 4 : 1>(at, fetch, use);
}

}  // namespace spool::cuda

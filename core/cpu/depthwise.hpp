// Convolutions in which each channel has a kernel of its own. They have too little arithmetic for the tiles, and memory
// bounds them, so what counts is to read it in order and ahead of time.
//
// A task is a block of output pixels. It reaches their inputs through a table of pointers, as the tiles do, and takes
// a few pixels at a time through all the channels, while the next block's memory is on its way.
#pragma once

#include <spool/core/cpu/product.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA::depthwise {

constexpr int64_t most_pixels = 8, largest_block = 256;

inline bool suits(const Window& w) { return w.groups > 1 && w.channels == w.groups && w.filters == w.groups; }

/// The pixels of a task. Its sums fit in L2, and have enough rows for batch statistics.
inline int64_t block_size(const Window& w) {
  return round_up(min(max(16384 / w.channels, 32), largest_block), most_pixels);
}

/// For each thread: where each tap of each pixel of a block reads.
template <class T>
class Pointers {
 public:
  Pointers(const Window& w, In x, int64_t block)
      : patches(w, x, false),
        block_(block),
        zeros_(w.channels),
        tables_(usable_threads() * patches.segments() * block) {
    std::memset(static_cast<void*>(zeros_), 0, w.channels * sizeof(T));
  }

  /// Tap t of pixel r reads at result[t * block + r]. Pixels beyond `rows` read zeros.
  const T* const* locate(int thread, int64_t first, int64_t rows) const {
    const T** table = tables_ + thread * patches.segments() * block_;
    for (int64_t tap = 0; tap < patches.segments(); ++tap) {
      patches.locate<T>(tap, first, rows, zeros_, table + tap * block_);
      for (int64_t r = rows; r < block_; ++r) table[tap * block_ + r] = zeros_;
    }
    return table;
  }

  const Patches patches;

 private:
  int64_t block_;
  Scratch<T> zeros_;
  Scratch<const T*> tables_;
};

/// As many neighbouring channels as a packet has room for in memory. For bfloat16 those are two packets, the even
/// channels and the odd ones, since a shift and a mask are cheaper than widening the channels in order.
template <int Packets>
struct Channels {
  static constexpr int64_t size = Packets * lanes, pixels = most_pixels / Packets;
  Packet packets[Packets];

  SPOOL_INLINE static Channels read(const float* from, int64_t count) {
    if constexpr (Packets == 1) {
      return {load(from, count)};
    } else {
      const Packet first = load(from, count), second = load(from + lanes, max(count - lanes, 0));
      return {shuffle<[](int lane) { return 2 * lane; }>(first, second),
              shuffle<[](int lane) { return 2 * lane + 1; }>(first, second)};
    }
  }
  SPOOL_INLINE static Channels read(const Bfloat16* from, int64_t count) {
    if constexpr (Packets == 1) {
      return {load(from, count)};
    } else {
      const Packet cells = cells_along<true>(from, count);
      return {first_of_pairs(cells), second_of_pairs(cells)};
    }
  }
  /// Writes all of them, in order.
  SPOOL_INLINE void write(float* to) const {
    if constexpr (Packets == 1) {
      store(to, packets[0]);
    } else {
      store(to, shuffle<[](int lane) { return lane / 2 + lane % 2 * lanes; }>(packets[0], packets[1]));
      store(to + lanes,
            shuffle<[](int lane) { return (lanes + lane) / 2 + lane % 2 * lanes; }>(packets[0], packets[1]));
    }
  }
  SPOOL_INLINE void add_product(const Channels& a, const Channels& b) {
    SPOOL_UNROLL for (int v = 0; v < Packets; ++v) packets[v] = madd(a.packets[v], b.packets[v], packets[v]);
  }
};

template <class T>
using ChannelsOf = Channels<sizeof(float) / sizeof(T)>;

/// Calls body(r, c, n) for every few pixels r and each `Group` of channels.
template <class Group, class Body>
SPOOL_INLINE inline void sweep(int64_t rows, int64_t channels, Fetcher& fetcher, const Body body) {
  fetcher.spread_over(2 * divide_up(rows, Group::pixels) * divide_up(channels, Group::size));
  const auto visit = [&](int64_t r, int64_t c, int64_t n) SPOOL_INLINE {
    fetcher.step();
    body(r, c, n);
    fetcher.step();
  };
  for (int64_t r = 0; r < rows; r += Group::pixels) {
    int64_t c = 0;
    for (; c + Group::size <= channels; c += Group::size) visit(r, c, Group::size);
    if (c < channels) visit(r, c, channels - c);
  }
}

/// The forward pass and, with the taps in reverse, the input's gradient.
inline void convolve(const Window& w, In x, const Weights& kernel, const Epilogue& epilogue, const Scatter& to) {
  const int64_t channels = w.channels, step = odd_stride(round_up(channels, 2 * lanes)),
                taps = w.kernel_height * w.kernel_width;
  const int64_t all = w.batch * w.out_height * w.out_width, block = block_size(w), blocks = divide_up(all, block);
  const Scratch<> spaces(usable_threads() * block * step);
  const Finisher finisher(epilogue, to.out, blocks, channels);
  const bool streaming = !epilogue.add && !finisher.maps_sums() && suits_streaming(to.out, all, channels);
  with_type(x, [&]<class T>(const T*) {
    using Group = ChannelsOf<T>;
    const Scratch<Group> weights(divide_up(channels, Group::size) * taps);
    for (int64_t c = 0; c < channels; c += Group::size) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        weights[c / Group::size * taps + tap] = with_type(
            kernel.tap(tap).data, [&](const auto* numbers) { return Group::read(numbers + c, channels - c); });
      }
    }
    const Pointers<T> input(w, x, block);
    parallel_for(blocks, usable_threads(), [&](int64_t task, int thread) {
      const int64_t first = task * block, rows = min(block, all - first);
      const T* const* table = input.locate(thread, first, rows);
      float* sums = spaces + thread * block * step;
      int64_t offsets[largest_block];
      to.locate(first, rows, offsets);
      Fetcher fetcher;
      if (!streaming) fetcher.add(Matrix{to.out + offsets[0], to.pixel_step}.ahead(rows, channels));
      fetcher.add(input.patches.ahead(first + rows, block, 0, channels));
      sweep<Group>(rows, channels, fetcher, [=, weight = +weights](int64_t r, int64_t c, int64_t n) SPOOL_INLINE {
        Group sum[Group::pixels] = {};
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Group factor = weight[c / Group::size * taps + tap];
          const T* const* from = table + tap * block + r;
          SPOOL_UNROLL for (int i = 0; i < Group::pixels; ++i) sum[i].add_product(factor, Group::read(from[i] + c, n));
        }
        SPOOL_UNROLL for (int i = 0; i < Group::pixels; ++i) sum[i].write(sums + (r + i) * step + c);
      });
      finisher.finish({task, offsets, rows, 0, channels, sums, step, streaming});
    });
  });
  finisher.merge();
}

template <class T, class U>
void sum_products(const Window& w, In x, In dy, float* dweights) {
  using Group = ChannelsOf<T>;
  const int64_t channels = w.channels, taps = w.kernel_height * w.kernel_width;
  const int64_t groups = round_up(divide_up(channels, Group::size) * taps, 4);  // so threads share no cache line
  const int64_t all = w.batch * w.out_height * w.out_width, block = block_size(w);
  const int64_t chunk = round_up(max(divide_up(all, 64), 128), block), chunks = divide_up(all, chunk);
  const Pointers<T> input(w, x, block);
  const Pointers<U> gradient(Patches::matrix(all, channels), dy, block);
  const Scratch<Group> spaces(usable_threads() * groups);
  sum_of_chunks(chunks, taps * channels, dweights, [&](float* results) {
    parallel_for(chunks, usable_threads(), [&](int64_t task, int thread) {
      Group* sums = spaces + thread * groups;
      clear_numbers({sums}, groups * Group::size);
      for (int64_t first = task * chunk; first < min(all, (task + 1) * chunk); first += block) {
        const int64_t rows = min(block, all - first);
        const T* const* table = input.locate(thread, first, rows);
        const U* const* gradients = gradient.locate(thread, first, rows);
        Fetcher fetcher;
        fetcher.add(input.patches.ahead(first + rows, block, 0, channels));
        fetcher.add(gradient.patches.ahead(first + rows, block, 0, channels));
        sweep<Group>(rows, channels, fetcher, [=](int64_t r, int64_t c, int64_t n) SPOOL_INLINE {
          Group g[Group::pixels];
          SPOOL_UNROLL for (int i = 0; i < Group::pixels; ++i) g[i] = Group::read(gradients[r + i] + c, n);
          for (int64_t tap = 0; tap < taps; ++tap) {
            Group sum = sums[c / Group::size * taps + tap];
            const T* const* from = table + tap * block + r;
            SPOOL_UNROLL for (int i = 0; i < Group::pixels; ++i) sum.add_product(g[i], Group::read(from[i] + c, n));
            sums[c / Group::size * taps + tap] = sum;
          }
        });
      }
      for (int64_t c = 0; c < channels; c += Group::size) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          float ordered[Group::size];
          (sums++)->write(ordered);
          copy_numbers({ordered}, {results + (task * taps + tap) * channels + c}, min(Group::size, channels - c));
        }
      }
    });
  });
}

inline void weight_gradient(const Window& w, In x, In dy, float* dweights) {
  with_type(
      x, [&]<class T>(const T*) { with_type(dy, [&]<class U>(const U*) { sum_products<T, U>(w, x, dy, dweights); }); });
}

}  // namespace spool::cpu::SPOOL_ISA::depthwise

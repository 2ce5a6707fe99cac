// Convolutions in which each channel has a kernel of its own. They have too little arithmetic for the tiles, and memory
// bounds them, so what counts is to read it in order and ahead of time.
//
// A task is a block of output pixels. It reaches their inputs through a table of pointers, as the tiles do, and takes
// eight pixels at a time through all the channels, while the next block's memory is on its way.
#pragma once

#include <spool/core/cpu/product.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA::depthwise {

constexpr int64_t pixels = 8, largest_block = 256;

inline bool suits(const Window& w) { return w.groups > 1 && w.channels == w.groups && w.filters == w.groups; }

/// The pixels of a task. Its sums fit in L2, and have enough rows for batch statistics.
inline int64_t block_size(const Window& w) { return round_up(min(max(16384 / w.channels, 32), largest_block), pixels); }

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

/// Calls body(r, c, n) for every eighth pixel r and each packet of channels.
template <class Body>
SPOOL_INLINE inline void sweep(int64_t rows, int64_t channels, Fetcher& fetcher, const Body body) {
  fetcher.spread_over(2 * divide_up(rows, pixels) * divide_up(channels, lanes));
  for (int64_t r = 0; r < rows; r += pixels) {
    for_packets(channels, [&](int64_t c, int64_t n) SPOOL_INLINE {
      fetcher.step();
      body(r, c, n);
      fetcher.step();
    });
  }
}

/// The forward pass and, with the taps in reverse, the input's gradient.
inline void convolve(const Window& w, In x, const Weights& kernel, const Epilogue& epilogue, const Scatter& to) {
  const int64_t channels = w.channels, step = odd_stride(channels), taps = w.kernel_height * w.kernel_width;
  const int64_t all = w.batch * w.out_height * w.out_width, block = block_size(w), blocks = divide_up(all, block);
  const Scratch<> weights(taps * step), spaces(usable_threads() * block * step);
  for (int64_t tap = 0; tap < taps; ++tap) copy_numbers(kernel.tap(tap).data, {weights + tap * step}, channels);
  const Finisher finisher(epilogue, to.out, blocks, channels);
  const bool streaming = !finisher.changes_sums() && suits_streaming(to.out, all, channels);
  with_type(x, [&]<class T>(const T*) {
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
      sweep(rows, channels, fetcher, [=, weight = +weights](int64_t r, int64_t c, int64_t n) SPOOL_INLINE {
        Packet sum[pixels] = {};
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Packet factor = load(weight + tap * step + c, n);
          const T* const* from = table + tap * block + r;
          SPOOL_UNROLL for (int i = 0; i < pixels; ++i) sum[i] = madd(factor, load(from[i] + c, n), sum[i]);
        }
        SPOOL_UNROLL for (int i = 0; i < pixels; ++i) store(sums + (r + i) * step + c, sum[i]);
      });
      finisher.finish({task, offsets, rows, 0, channels, sums, step, streaming});
    });
  });
  finisher.merge();
}

template <class T, class U>
void sum_products(const Window& w, In x, In dy, float* dweights) {
  const int64_t channels = w.channels, step = odd_stride(channels), taps = w.kernel_height * w.kernel_width;
  const int64_t all = w.batch * w.out_height * w.out_width, block = block_size(w);
  const int64_t chunk = round_up(max(divide_up(all, 64), 128), block), chunks = divide_up(all, chunk);
  const Pointers<T> input(w, x, block);
  const Pointers<U> gradient(Patches::matrix(all, channels), dy, block);
  const Scratch<> spaces(usable_threads() * taps * step);
  sum_of_chunks(chunks, taps * channels, dweights, [&](float* results) {
    parallel_for(chunks, usable_threads(), [&](int64_t task, int thread) {
      float* sums = spaces + thread * taps * step;
      clear_numbers({sums}, taps * step);
      for (int64_t first = task * chunk; first < min(all, (task + 1) * chunk); first += block) {
        const int64_t rows = min(block, all - first);
        const T* const* table = input.locate(thread, first, rows);
        const U* const* gradients = gradient.locate(thread, first, rows);
        Fetcher fetcher;
        fetcher.add(input.patches.ahead(first + rows, block, 0, channels));
        fetcher.add(gradient.patches.ahead(first + rows, block, 0, channels));
        sweep(rows, channels, fetcher, [=](int64_t r, int64_t c, int64_t n) SPOOL_INLINE {
          Packet g[pixels];
          SPOOL_UNROLL for (int i = 0; i < pixels; ++i) g[i] = load(gradients[r + i] + c, n);
          for (int64_t tap = 0; tap < taps; ++tap) {
            Packet sum = load(sums + tap * step + c);
            const T* const* from = table + tap * block + r;
            SPOOL_UNROLL for (int i = 0; i < pixels; ++i) sum = madd(g[i], load(from[i] + c, n), sum);
            store(sums + tap * step + c, sum);
          }
        });
      }
      for (int64_t tap = 0; tap < taps; ++tap)
        copy_numbers({sums + tap * step}, {results + (task * taps + tap) * channels}, channels);
    });
  });
}

inline void weight_gradient(const Window& w, In x, In dy, float* dweights) {
  with_type(
      x, [&]<class T>(const T*) { with_type(dy, [&]<class U>(const U*) { sum_products<T, U>(w, x, dy, dweights); }); });
}

}  // namespace spool::cpu::SPOOL_ISA::depthwise

// Maximum and average pooling, and resampling, with packets along the channels. The gradients gather: each input pixel
// visits the windows that cover it, so that no two threads write one place.
#pragma once

#include <spool/core/backend/pooling_windows.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

/// For each packet of each output pixel (or, `Backward`, input pixel), calls body(i, n, y, x, each): n floats at offset
/// i, of the pixel (y, x). each(visit) calls visit(offset, y, x) for the related pixels on the other side.
template <bool Backward, class Body>
void for_pixels(const Window& w, const Body& body) {
  const Pooled rows = Pooled::rows(w), columns = Pooled::columns(w);
  const int64_t height = Backward ? w.height : w.out_height, other_height = Backward ? w.out_height : w.height;
  const int64_t width = Backward ? w.width : w.out_width, other_width = Backward ? w.out_width : w.width;
  const Scratch<Range> spans(width);
  for (int64_t x = 0; x < width; ++x) spans[x] = Backward ? columns.outputs(x) : columns.inputs(x);
  parallel_rows(w.batch * height, w.width * w.channels, [&](int64_t line, int64_t end) {
    for (const int64_t channels = w.channels; line < end; ++line) {
      const int64_t y = line % height, top = line / height * other_height;
      const Range ys = Backward ? rows.outputs(y) : rows.inputs(y);
      for (int64_t x = 0; x < width; ++x) {
        for_packets(channels, [&, xs = spans[x]](int64_t c, int64_t n) SPOOL_INLINE {
          body((line * width + x) * channels + c, n, y, x, [&](const auto& visit) SPOOL_INLINE {
            for (int64_t v = ys.first; v < ys.last; ++v) {
              for (int64_t u = xs.first; u < xs.last; ++u) visit(((top + v) * other_width + u) * channels + c, v, u);
            }
          });
        });
      }
    }
  });
}

inline void max_pool(const Window& w, In input, Out output, Out winners) {
  for_pixels<false>(w, [=](int64_t i, int64_t n, int64_t out_y, int64_t out_x, const auto& each) SPOOL_INLINE {
    Packet best = repeat(-infinity);
    Packet winner = repeat(-1);
    each([&](int64_t offset, int64_t y, int64_t x) SPOOL_INLINE {
      const Packet value = load(input + offset, n);
      winner = value > best || isnan(value) || winner < 0.0F ? repeat(window_position(w, y, x, out_y, out_x)) : winner;
      best = larger(best, value);
    });
    store(output + i, best, n);
    if (winners.address != nullptr) store(winners + i, winner, n);
  });
}

inline void max_pool_gradient(const Window& w, In dy, In winners, Out dx) {
  for_pixels<true>(w, [=](int64_t i, int64_t n, int64_t y, int64_t x, const auto& each) SPOOL_INLINE {
    Packet sum = zero;
    each([&](int64_t offset, int64_t out_y, int64_t out_x) SPOOL_INLINE {
      sum += load(winners + offset, n) == repeat(window_position(w, y, x, out_y, out_x)) ? load(dy + offset, n) : zero;
    });
    store(dx + i, sum, n);
  });
}

inline void average_pool(const Pooling& w, In input, Out output) {
  for_pixels<false>(w, [=](int64_t i, int64_t n, int64_t out_y, int64_t out_x, const auto& each) {
    Packet sum = zero;
    each([&](int64_t offset, int64_t, int64_t) { sum += load(input + offset, n); });
    store(output + i, sum / window_area(w, out_y, out_x), n);
  });
}

inline void average_pool_gradient(const Pooling& w, In dy, Out dx) {
  for_pixels<true>(w, [=](int64_t i, int64_t n, int64_t, int64_t, const auto& each) {
    Packet sum = zero;
    each([&](int64_t offset, int64_t out_y, int64_t out_x) {
      sum += load(dy + offset, n) / window_area(w, out_y, out_x);
    });
    store(dx + i, sum, n);
  });
}

inline void resample(const Resampling& r, bool gradient, In from, Out to) {
  const int64_t length = gradient ? r.length : r.out_length, other_length = gradient ? r.out_length : r.length;
  const int64_t inner = r.inner;
  const Scratch<> sums(usable_threads() * odd_stride(inner));
  const int64_t step = rows_per_task(inner), lines = r.outer * length;
  parallel_for(divide_up(lines, step), usable_threads(), [&](int64_t task, int thread) {
    float* sum = sums + thread * odd_stride(inner);
    for (int64_t line = task * step; line < min(lines, (task + 1) * step); ++line) {
      clear_numbers({sum}, round_up(inner, lanes));
      for_resampled(r, gradient, line % length, [&](int64_t other, float weight) SPOOL_INLINE {
        const In source = from + (line / length * other_length + other) * inner;
        for_packets(inner, [=](int64_t i, int64_t n)
                               SPOOL_INLINE { store(sum + i, madd(weight, load(source + i, n), load(sum + i))); });
      });
      copy_numbers({sum}, to + line * inner, inner);
    }
  });
}

}  // namespace spool::cpu::SPOOL_ISA

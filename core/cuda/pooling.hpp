// Maximum and average pooling, and resampling. A thread has N channels of one pixel. The gradients gather: each input
// pixel visits the windows that cover it, so that no two threads write one place.
#pragma once

#include <spool/core/backend/pooling_windows.hpp>
#include <spool/core/cuda/grid.hpp>

namespace spool::cuda {

/// The channels from offset `at` of the output or, `Backward`, of the input.
template <bool Backward>
struct Pixel {
  const Window& w;
  int64_t image, y, x, channel;

  __device__ Pixel(const Window& window, int64_t at) : w(window) {
    const int64_t height = Backward ? w.height : w.out_height, width = Backward ? w.width : w.out_width;
    const int64_t pixel = at / w.channels, line = pixel / width;
    image = line / height;
    y = line - image * height;
    x = pixel - line * width;
    channel = at - pixel * w.channels;
  }

  /// Calls visit(offset, y, x) for the related pixels on the other side.
  template <class Visit>
  __device__ void each_related(const Visit& visit) const {
    const Range ys = Backward ? Pooled::rows(w).outputs(y) : Pooled::rows(w).inputs(y);
    const Range xs = Backward ? Pooled::columns(w).outputs(x) : Pooled::columns(w).inputs(x);
    const int64_t height = Backward ? w.out_height : w.height, width = Backward ? w.out_width : w.width;
    for (int64_t v = ys.first; v < ys.last; ++v) {
      for (int64_t u = xs.first; u < xs.last; ++u)
        visit(((image * height + v) * width + u) * w.channels + channel, v, u);
    }
  }
};

inline int64_t input_size(const Window& w) { return w.batch * w.height * w.width * w.channels; }
inline int64_t output_size(const Window& w) { return w.batch * w.out_height * w.out_width * w.filters; }

template <int N>
void max_pool_with(const Window& w, In input, Out output, Out winners) {
  for_each(output_size(w) / N, [=] __device__(int64_t i) {
    const Pixel<false> out(w, i * N);
    Vector<N> best = repeat<N>(-INFINITY);
    Vector<N> winner = repeat<N>(-1);
    out.each_related([&](int64_t offset, int64_t y, int64_t x) {
      const Vector<N> values = load<N>(input, offset);
      const float position = window_position(w, y, x, out.y, out.x);
      each<N>([&](int k) {
        winner[k] = values[k] > best[k] || std::isnan(values[k]) || winner[k] < 0 ? position : winner[k];
        best[k] = larger(best[k], values[k]);
      });
    });
    store(output, i * N, best);
    if (winners.address != nullptr) store(winners, i * N, winner);
  });
}

template <int N>
void max_pool_gradient_with(const Window& w, In dy, In winners, Out dx) {
  for_each(input_size(w) / N, [=] __device__(int64_t i) {
    const Pixel<true> in(w, i * N);
    Vector<N> sum{};
    in.each_related([&](int64_t offset, int64_t out_y, int64_t out_x) {
      const Vector<N> winner = load<N>(winners, offset), g = load<N>(dy, offset);
      const float position = window_position(w, in.y, in.x, out_y, out_x);
      each<N>([&](int k) { sum[k] += winner[k] == position ? g[k] : 0; });
    });
    store(dx, i * N, sum);
  });
}

/// The average and its gradient are the same sum, from opposite sides.
template <int N, bool Backward>
void average_with(const Pooling& w, In from, Out to) {
  for_each((Backward ? input_size(w) : output_size(w)) / N, [=] __device__(int64_t i) {
    const Pixel<Backward> pixel(w, i * N);
    const float share = Backward ? 0 : 1 / window_area(w, pixel.y, pixel.x);
    Vector<N> sum{};
    pixel.each_related([&](int64_t offset, int64_t y, int64_t x) {
      const Vector<N> values = load<N>(from, offset);
      const float weight = Backward ? 1 / window_area(w, y, x) : share;
      each<N>([&](int k) { sum[k] += values[k] * weight; });
    });
    store(to, i * N, sum);
  });
}

inline void max_pool(const Window& w, In x, Out y, Out winners) {
  (w.channels % 8 == 0 ? max_pool_with<8> : max_pool_with<1>)(w, x, y, winners);
}

inline void max_pool_gradient(const Window& w, In dy, In winners, Out dx) {
  (w.channels % 8 == 0 ? max_pool_gradient_with<8> : max_pool_gradient_with<1>)(w, dy, winners, dx);
}

template <bool Backward>
void average(const Pooling& w, In from, Out to) {
  (w.channels % 8 == 0 ? average_with<8, Backward> : average_with<1, Backward>)(w, from, to);
}

template <int N>
void resample_with(const Resampling& r, bool gradient, In from, Out to) {
  const int64_t length = gradient ? r.length : r.out_length, other_length = gradient ? r.out_length : r.length;
  for_each(r.outer * length * r.inner / N, [=] __device__(int64_t i) {
    const int64_t line = i * N / r.inner, column = i * N - line * r.inner;
    Vector<N> sum{};
    for_resampled(r, gradient, line % length, [&](int64_t other, float weight) {
      const Vector<N> values = load<N>(from, (line / length * other_length + other) * r.inner + column);
      each<N>([&](int k) { sum[k] += values[k] * weight; });
    });
    store(to, i * N, sum);
  });
}

inline void resample(const Resampling& r, bool gradient, In from, Out to) {
  (r.inner % 8 == 0 ? resample_with<8> : resample_with<1>)(r, gradient, from, to);
}

}  // namespace spool::cuda

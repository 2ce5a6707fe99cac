// Batch normalisation, fused with a residual and a ReLU. Memory bounds it: each thread keeps the constants of its 8
// channels in registers and streams rows past them. The type T of the rows is known at compile time, so that all of a
// row's loads are in flight at once. Without a residual, the ReLU's mask is recomputed from the input.
#pragma once

#include <spool/core/cuda/grid.hpp>

/// The instance of a function template <N, T> for these numbers.
#define SPOOL_FOR_ROWS(function, channels, dtype)                                              \
  (dtype == DType::float32   ? (channels % 8 == 0 ? function<8, float> : function<1, float>)   \
   : dtype == DType::float16 ? (channels % 8 == 0 ? function<8, __half> : function<1, __half>) \
                             : (channels % 8 == 0 ? function<8, __nv_bfloat16> : function<1, __nv_bfloat16>))

namespace spool::cuda {

/// Two sums per channel, gathered chunk by chunk: (chunks, 2, channels).
struct ChannelSums {
  Tiles tiles;
  int64_t channels;
  float* partial;

  /// Takes a thread's N first sums and N second sums. Every thread of the block must call it.
  template <int N>
  __device__ void give(const Place& at, Vector<2 * N> sums) const {
    sums = tiles.join<Sum>(sums);
    if (!at.leads) return;
    each<2 * N>([&](int k) { partial[(2 * at.chunk + k / N) * channels + at.column * N + k % N] = sums[k]; });
  }
};

/// Adds up the chunks, and calls finish(channel, first sum, second sum).
template <class Finish>
void finish_sums(const ChannelSums& sums, Finish finish) {
  const Tiles tiles({1, sums.tiles.chunks, sums.channels}, 0, 8);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    Vector<2> total{};
    SPOOL_UNROLL_FOUR
    for (int64_t row = at.first; row < at.last; row += at.step) {
      each<2>([&](int k) { total[k] += sums.partial[(2 * row + k) * sums.channels + at.column]; });
    }
    total = tiles.join<Sum>(total);
    if (at.leads) finish(at.column, total[0], total[1]);
  });
}

/// The sums are taken around the first row: E[x^2] - E[x]^2 in float32 would fail where the mean is large.
template <int N, class T>
void moments_of(int64_t rows, int64_t channels, In x, float* out) {
  const Tiles tiles({1, rows, channels / N}, plenty_of_blocks);
  const Scratch partial(tiles.chunks * 2 * channels * 4);
  const ChannelSums sums{tiles, channels, partial.data()};
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = sums.tiles.place(thread);
    const Vector<N> shift = load_as<N, T>(x.address, at.column * N);
    Vector<2 * N> total{};
    SPOOL_UNROLL_FOUR
    for (int64_t row = at.first; row < at.last; row += at.step) {
      const Vector<N> values = load_as<N, T>(x.address, row * channels + at.column * N);
      each<N>([&](int k) {
        total[k] += values[k] - shift[k];
        total[N + k] += (values[k] - shift[k]) * (values[k] - shift[k]);
      });
    }
    sums.give<N>(at, total);
  });
  finish_sums(sums, [=] __device__(int64_t c, float sum, float squares) {
    const float offset = sum / static_cast<float>(rows);
    out[c] = read(x, c) + offset;
    out[channels + c] = relu(squares / static_cast<float>(rows) - offset * offset);
  });
}

inline void moments(int64_t rows, int64_t channels, In x, float* out) {
  SPOOL_FOR_ROWS(moments_of, channels, x.dtype)(rows, channels, x, out);
}

inline void follow_moments(const Following& shares, int64_t channels, const float* batch, float* mean,
                           float* variance) {
  for_each(channels, [=] __device__(int64_t c) {
    if (!std::isfinite(batch[c] + batch[channels + c])) return;
    mean[c] = mean[c] * shares.keep_mean + batch[c] * shares.take_mean;
    variance[c] = variance[c] * shares.keep_variance + batch[channels + c] * shares.take_variance;
  });
}

/// y = (x - mean) * scale + bias, for N channels.
template <int N>
struct Affine {
  Vector<N> mean, inverse_deviation, scale, bias;

  __device__ Affine(const BatchNorm& norm, int64_t c)
      : mean(load_as<N, float>(norm.moments, c)),
        inverse_deviation(load_as<N, float>(norm.moments, norm.channels + c)),
        scale(load_as<N, float>(norm.weight, c)),
        bias(load_as<N, float>(norm.bias, c)) {
    each<N>([&](int k) { scale[k] *= inverse_deviation[k] = rsqrtf(inverse_deviation[k] + norm.epsilon); });
  }

  __device__ float apply(int k, float x) const { return fmaf(x - mean[k], scale[k], bias[k]); }
};

template <int N, class T>
void batch_norm_of(const BatchNorm& norm, In residual, Out y) {
  const Tiles tiles({1, norm.rows, norm.channels / N}, 4 * plenty_of_blocks);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const Affine<N> affine(norm, at.column * N);
    for (int64_t row = at.first; row < at.last; row += at.step) {
      const int64_t i = row * norm.channels + at.column * N;
      Vector<N> x = load_as<N, T>(norm.x.address, i);
      const Vector<N> addend = residual.address != nullptr ? load_as<N, T>(residual.address, i) : Vector<N>{};
      each<N>([&](int k) {
        const float value = affine.apply(k, x[k]) + addend[k];
        x[k] = norm.relu ? relu(value) : value;
      });
      store_as<N, T>(y.address, i, x);
    }
  });
}

inline void batch_norm(const BatchNorm& norm, In residual, Out y) {
  SPOOL_FOR_ROWS(batch_norm_of, norm.channels, norm.x.dtype)(norm, residual, y);
}

template <int N, class T>
void batch_norm_gradient_of(const BatchNorm& norm, bool batch_moments, In y, Out dy, float* dweight, float* dbias,
                            Out dx) {
  const int64_t channels = norm.channels;
  const bool recompute_mask = norm.relu && y.address == nullptr;

  // First pass: the sums of g and of g * (x - mean).
  const Tiles summing({1, norm.rows, channels / N}, plenty_of_blocks);
  const Scratch partial(summing.chunks * 2 * channels * 4);
  const ChannelSums sums{summing, channels, partial.data()};
  launch(summing.threads(), [=] __device__(int64_t thread) {
    const Place at = sums.tiles.place(thread);
    const Affine<N> affine(norm, at.column * N);
    Vector<2 * N> total{};
    for (int64_t row = at.first; row < at.last; row += at.step) {
      const int64_t i = row * channels + at.column * N;
      const Vector<N> x = load_as<N, T>(norm.x.address, i);
      Vector<N> g = load_as<N, T>(dy.address, i);
      if (y.address != nullptr) {
        const Vector<N> output = load_as<N, T>(y.address, i);
        each<N>([&](int k) { g[k] = output[k] > 0 ? g[k] : 0; });
        store_as<N, T>(dy.address, i, g);
      }
      each<N>([&](int k) {
        if (recompute_mask && !(affine.apply(k, x[k]) > 0)) g[k] = 0;
        total[k] += g[k];
        total[N + k] += g[k] * (x[k] - affine.mean[k]);
      });
    }
    sums.give<N>(at, total);
  });
  finish_sums(sums, [=] __device__(int64_t c, float plain, float weighted) {
    dbias[c] = plain;
    dweight[c] = weighted * rsqrtf(norm.moments[channels + c] + norm.epsilon);
  });
  if (dx.address == nullptr) return;

  // Second pass: dx = scale * (g - level - slope * (x - mean)).
  const Tiles tiles({1, norm.rows, channels / N}, 4 * plenty_of_blocks);
  const float share = batch_moments ? 1 / static_cast<float>(norm.rows) : 0;
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const Affine<N> affine(norm, at.column * N);
    Vector<N> level = load_as<N, float>(dbias, at.column * N);
    Vector<N> slope = load_as<N, float>(dweight, at.column * N);
    each<N>([&](int k) {
      level[k] *= share;
      slope[k] *= share * affine.inverse_deviation[k];
    });
    for (int64_t row = at.first; row < at.last; row += at.step) {
      const int64_t i = row * channels + at.column * N;
      const Vector<N> x = load_as<N, T>(norm.x.address, i);
      Vector<N> g = load_as<N, T>(dy.address, i);
      each<N>([&](int k) {
        if (recompute_mask && !(affine.apply(k, x[k]) > 0)) g[k] = 0;
        g[k] = affine.scale[k] * (g[k] - level[k] - slope[k] * (x[k] - affine.mean[k]));
      });
      store_as<N, T>(dx.address, i, g);
    }
  });
}

inline void batch_norm_gradient(const BatchNorm& norm, bool batch_moments, In y, Out dy, float* dweight, float* dbias,
                                Out dx) {
  SPOOL_FOR_ROWS(batch_norm_gradient_of, norm.channels, norm.x.dtype)(norm, batch_moments, y, dy, dweight, dbias, dx);
}

}  // namespace spool::cuda

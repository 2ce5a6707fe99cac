// Batch normalisation, fused with a residual and an activation. Memory bounds it: each thread keeps the constants of
// its 8 channels in registers and streams rows past them, several at a time. Without a residual, the activation's input
// is recomputed; with one, the ReLU's mask is kept as bits.
//
// Each direction has a pass that sums and a pass that writes. The first goes through the rows backwards, so that each
// pass begins with what the one before it has left in the cache.
#pragma once

#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/jobs.hpp>
#include <spool/core/cuda/tiles.hpp>

/// The instance of a function template <T, Whole> for these numbers.
#define SPOOL_FOR_ROWS(function, channels, dtype)                                                     \
  (dtype == DType::float32   ? (channels % 8 == 0 ? function<float, true> : function<float, false>)   \
   : dtype == DType::float16 ? (channels % 8 == 0 ? function<__half, true> : function<__half, false>) \
                             : (channels % 8 == 0 ? function<__nv_bfloat16, true> : function<__nv_bfloat16, false>))

namespace spool::cuda {

/// A thread's 8 channels of arrays (rows, channels). Unless the rows are `Whole` multiples of 8, they move one by one,
/// and those beyond the end read as 0.
template <bool Whole>
struct Channels {
  int64_t count, first;

  template <class T = float>
  __device__ __forceinline__ Packed<8, T> fetch(const void* array, int64_t row = 0) const {
    if constexpr (Whole) return Packed<8, T>::at(array, row * count + first);
    Vector<8> values;
    each<8>([&](int k) { values[k] = first + k < count ? load_as<1, T>(array, row * count + first + k)[0] : 0; });
    return Packed<8, T>::of(values);
  }

  template <class T = float>
  __device__ __forceinline__ void put(void* array, int64_t row, const Vector<8>& values) const {
    if constexpr (Whole) return store_as<8, T>(array, row * count + first, values);
    each<8>([&](int k) {
      if (first + k < count) store_as<1, T>(array, row * count + first + k, {values[k]});
    });
  }

  __device__ int64_t mask_at(int64_t row) const { return row * mask_bytes(count) + first / 8; }
};

/// All blocks run at once. Those of a sum are narrow, so that the last one of each strip has little to add up.
inline Tiles tiles_for_sums(int64_t rows, int64_t channels) { return {{1, rows, divide_up(channels, 8)}, 2, 8}; }
inline Tiles tiles_for_writing(const BatchNorm& norm) { return {{1, norm.rows, divide_up(norm.channels, 8)}, 2}; }

/// The sums are taken around the first row: E[x^2] - E[x]^2 in float32 would fail where the mean is large.
template <class T, bool Whole>
void moments_of(int64_t rows, int64_t channels, In x, float* out) {
  const Tiles tiles = tiles_for_sums(rows, channels);
  launch_sum(tiles, 16, [=] __device__(const Place& at, const Meeting& meeting) {
    const Channels<Whole> own{channels, 8 * at.column};
    const Vector<8> shift = own.template fetch<T>(x.address).floats();
    Vector<16> total{};
    stream_rows<16 / sizeof(T)>(
        at, [&](int64_t row) { return own.template fetch<T>(x.address, rows - 1 - row); },
        [&](int64_t, const Packed<8, T>& fetched) {
          const Vector<8> values = fetched.floats();
          each<8>([&](int k) {
            total[k] += values[k] - shift[k];
            total[8 + k] += (values[k] - shift[k]) * (values[k] - shift[k]);
          });
        });
    if (!tiles.join_all<Sum>(at, meeting, total)) return;
    Vector<8> mean;
    Vector<8> variance;
    each<8>([&](int k) {
      const float offset = total[k] / static_cast<float>(rows);
      mean[k] = shift[k] + offset;
      variance[k] = relu(total[8 + k] / static_cast<float>(rows) - offset * offset);
    });
    own.put(out, 0, mean);
    own.put(out, 1, variance);
  });
}

inline void moments(int64_t rows, int64_t channels, In x, float* out) {
  SPOOL_FOR_ROWS(moments_of, channels, x.dtype)(rows, channels, x, out);
}

struct FollowJob {
  int64_t items;
  Following shares;
  const float* batch;
  float *mean, *variance;

  __device__ void operator()(const Share& share) const {
    share.for_items([&](int64_t c) {
      if (!std::isfinite(batch[c] + batch[items + c])) return;
      mean[c] = mean[c] * shares.keep_mean + batch[c] * shares.take_mean;
      variance[c] = variance[c] * shares.keep_variance + batch[items + c] * shares.take_variance;
    });
  }
};

inline void follow_moments(const Following& shares, int64_t channels, const float* batch, float* mean,
                           float* variance) {
  count_step(shares.batches);
  add_job(FollowJob{channels, shares, batch, mean, variance}, {.reads = {batch}, .writes = {mean, variance}});
}

/// y = (x - mean) * scale + bias, for a thread's channels.
struct Affine {
  Vector<8> mean, inverse_deviation, scale, bias;

  template <bool Whole>
  __device__ Affine(const BatchNorm& norm, const Channels<Whole>& own)
      : mean(own.fetch(norm.moments).floats()),
        inverse_deviation(own.fetch(norm.moments, 1).floats()),
        scale(own.fetch(norm.weight).floats()),
        bias(own.fetch(norm.bias).floats()) {
    each<8>([&](int k) { scale[k] *= inverse_deviation[k] = rsqrtf(inverse_deviation[k] + norm.epsilon); });
  }

  __device__ float apply(int k, float x) const { return fmaf(x - mean[k], scale[k], bias[k]); }
};

/// A row's x, with its residual or its gradient, and its mask.
template <class T>
struct Fetched {
  static constexpr int depth = 8 / sizeof(T);  // rows whose loads are under way at once
  Packed<8, T> x, other;
  unsigned mask;
};

template <class T, bool Whole>
void batch_norm_of(const BatchNorm& norm, In residual, Out y, uint8_t* mask) {
  const Tiles tiles = tiles_for_writing(norm);
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const Channels<Whole> own{norm.channels, 8 * at.column};
    const Affine affine(norm, own);
    const auto fetch = [&](int64_t row) {
      return Fetched<T>{own.template fetch<T>(norm.x.address, row),
                        residual.address != nullptr ? own.template fetch<T>(residual.address, row) : Packed<8, T>{}, 0};
    };
    stream_rows<Fetched<T>::depth>(at, fetch, [&](int64_t row, const Fetched<T>& fetched) {
      Vector<8> values = fetched.x.floats();
      const Vector<8> addend = fetched.other.floats();
      unsigned open = 0;
      each<8>([&](int k) {
        const float value = affine.apply(k, values[k]) + addend[k];
        values[k] = activate(norm.activation, value);
        open |= value > 0 ? 1U << k : 0;
      });
      own.template put<T>(y.address, row, values);
      if (mask != nullptr) mask[own.mask_at(row)] = static_cast<uint8_t>(open);
    });
  });
}

inline void batch_norm(const BatchNorm& norm, In residual, Out y, uint8_t* mask) {
  SPOOL_FOR_ROWS(batch_norm_of, norm.channels, norm.x.dtype)(norm, residual, y, mask);
}

/// The first pass: the sums of g and of g * (x - mean), which give the gradients of the bias and the weight.
template <class T, bool Whole>
void sum_gradients(const BatchNorm& norm, const uint8_t* mask, Out dy, float* dweight, float* dbias) {
  const Tiles tiles = tiles_for_sums(norm.rows, norm.channels);
  const Activation recomputed = mask == nullptr ? norm.activation : Activation::none;
  launch_sum(tiles, 16, [=] __device__(const Place& at, const Meeting& meeting) {
    const Channels<Whole> own{norm.channels, 8 * at.column};
    const Affine affine(norm, own);
    const auto fetch = [&](int64_t from_end) {
      const int64_t row = norm.rows - 1 - from_end;
      return Fetched<T>{own.template fetch<T>(norm.x.address, row), own.template fetch<T>(dy.address, row),
                        mask != nullptr ? mask[own.mask_at(row)] : 255U};
    };
    Vector<16> total{};
    stream_rows<Fetched<T>::depth>(at, fetch, [&](int64_t from_end, const Fetched<T>& fetched) {
      const Vector<8> x = fetched.x.floats();
      Vector<8> g = fetched.other.floats();
      each<8>([&](int k) {
        g[k] = (fetched.mask & 1U << k) == 0 ? 0 : activation_gradient(recomputed, g[k], affine.apply(k, x[k]));
        total[k] += g[k];
        total[8 + k] += g[k] * (x[k] - affine.mean[k]);
      });
      if (mask != nullptr) own.template put<T>(dy.address, norm.rows - 1 - from_end, g);
    });
    if (!tiles.join_all<Sum>(at, meeting, total)) return;
    Vector<8> plain;
    Vector<8> weighted = Affine(norm, own).inverse_deviation;
    each<8>([&](int k) {
      plain[k] = total[k];
      weighted[k] *= total[8 + k];
    });
    own.put(dbias, 0, plain);
    own.put(dweight, 0, weighted);
  });
}

template <class T, bool Whole>
void batch_norm_gradient_of(const BatchNorm& norm, bool batch_moments, const uint8_t* mask, Out dy, float* dweight,
                            float* dbias, Out dx) {
  sum_gradients<T, Whole>(norm, mask, dy, dweight, dbias);
  if (dx.address == nullptr) return;

  // The second pass: dx = scale * (g - level - slope * (x - mean)).
  const Tiles tiles = tiles_for_writing(norm);
  const Activation recomputed = mask == nullptr ? norm.activation : Activation::none;
  const float share = batch_moments ? 1 / static_cast<float>(norm.rows) : 0;
  launch(tiles.threads(), [=] __device__(int64_t thread) {
    const Place at = tiles.place(thread);
    const Channels<Whole> own{norm.channels, 8 * at.column};
    const Affine affine(norm, own);
    Vector<8> level = own.fetch(dbias).floats();
    Vector<8> slope = own.fetch(dweight).floats();
    each<8>([&](int k) {
      level[k] *= share;
      slope[k] *= share * affine.inverse_deviation[k];
    });
    const auto fetch = [&](int64_t row) {
      return Fetched<T>{own.template fetch<T>(norm.x.address, row), own.template fetch<T>(dy.address, row), 0};
    };
    stream_rows<Fetched<T>::depth>(at, fetch, [&](int64_t row, const Fetched<T>& fetched) {
      const Vector<8> x = fetched.x.floats();
      Vector<8> g = fetched.other.floats();
      each<8>([&](int k) {
        g[k] = activation_gradient(recomputed, g[k], affine.apply(k, x[k]));
        g[k] = affine.scale[k] * (g[k] - level[k] - slope[k] * (x[k] - affine.mean[k]));
      });
      own.template put<T>(dx.address, row, g);
    });
  });
}

inline void batch_norm_gradient(const BatchNorm& norm, bool batch_moments, const uint8_t* mask, Out dy, float* dweight,
                                float* dbias, Out dx) {
  SPOOL_FOR_ROWS(batch_norm_gradient_of, norm.channels, norm.x.dtype)
  (norm, batch_moments, mask, dy, dweight, dbias, dx);
}

}  // namespace spool::cuda

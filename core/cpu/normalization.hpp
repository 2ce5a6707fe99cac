// Batch normalisation, fused with a residual and an activation. Memory bounds it, so the forward pass reads its input
// once and the backward pass twice. Without a residual, the activation's input is recomputed.
#pragma once

#include <spool/core/cpu/epilogue.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void moments(int64_t rows, int64_t channels, In x, float* out) {
  finish_rows({.moments = out}, {const_cast<void*>(x.address), x.dtype}, rows, channels);
}

inline void follow_moments(const Following& shares, int64_t channels, const float* moments, float* mean,
                           float* variance) {
  ++*shares.batches;
  for (int64_t c = 0; c < channels; ++c) {
    if (!__builtin_isfinite(moments[c] + moments[channels + c])) continue;
    mean[c] = mean[c] * shares.keep_mean + moments[c] * shares.take_mean;
    variance[c] = variance[c] * shares.keep_variance + moments[channels + c] * shares.take_variance;
  }
}

/// The rows of a task. There are 64 tasks or more, unless they would be too small to hand out.
inline int64_t norm_chunk(const BatchNorm& norm) {
  return round_up(max(min(norm.rows / 64, max(64, 32768 / norm.channels)), max(1, 2048 / norm.channels)), 4);
}

/// Calls body(c, n, each) for each packet of channels in each few rows of a task, so that what belongs to the channels
/// is loaded once for those. each(visit) calls visit(row, offset) for the rows. `streams` are prefetched.
template <class Body, class... Streams>
SPOOL_INLINE inline void for_channels(const BatchNorm& norm, int64_t task, const Body body, const Streams*... streams) {
  const int64_t channels = norm.channels, chunk = norm_chunk(norm), last = min(norm.rows, (task + 1) * chunk);
  // Memory comes fastest in order, so there are few rows at a time: one, if a packet fills a cache line.
  const int64_t group = max(lanes == cache_line ? 1 : 4, 256 / channels), distance = max(group * channels, 2048);
  for (int64_t first = task * chunk; first < last; first += group) {
    for_packets(channels, [&, end = min(first + group, last)](int64_t c, int64_t n) SPOOL_INLINE {
      body(c, n, [&](const auto& visit) SPOOL_INLINE {
        for (int64_t row = first, i = first * channels + c; row < end; ++row, i += channels) {
          (__builtin_prefetch(streams + i + distance, 0, 2), ...);
          visit(row, i);
        }
      });
    });
  }
}

template <class T>
void batch_norm(const BatchNorm& norm, const T* x, const T* residual, T* y, uint16_t* mask) {
  const Scratch<> scale(norm.channels);
  const Affine affine(norm, scale);
  const int64_t mask_step = mask_bytes(norm.channels) / 2;
  const bool streaming = y != x && y != residual && suits_streaming({y, norm.x.dtype}, norm.rows, norm.channels);
  const auto body = [=, activation = norm.activation](int64_t c, int64_t n, const auto& each) SPOOL_INLINE {
    each([=, line = affine.at(c, n)](int64_t row, int64_t i) SPOOL_INLINE {
      Packet value = line(load(x + i, n));
      if (residual != nullptr) value += load(residual + i, n);
      store(y + i, activate(activation, value), n, streaming);
      if (mask == nullptr) return;
      uint16_t& word = mask[row * mask_step + (c >> 4)];
      word = lanes == 16 || c % 16 == 0 ? positive_bits(value) : word | positive_bits(value) << c % 16;
    });
  };
  parallel_for(divide_up(norm.rows, norm_chunk(norm)), [&](int64_t task) {
    for_channels(norm, task, body, x, streaming ? x : y, residual != nullptr ? residual : x);
  });
}

inline void batch_norm(const BatchNorm& norm, In residual, Out y, uint8_t* mask) {
  with_type(y, [&]<class T>(T* out) {
    batch_norm(norm, static_cast<const T*>(norm.x.address), static_cast<const T*>(residual.address), out,
               reinterpret_cast<uint16_t*>(mask));
  });
}

template <class T>
void batch_norm_gradient(const BatchNorm& norm, bool batch_moments, const uint16_t* mask, T* dy, float* dweights,
                         float* dbiases, T* dx) {
  const int64_t channels = norm.channels, chunks = divide_up(norm.rows, norm_chunk(norm));
  const int64_t mask_step = mask_bytes(channels) / 2;
  const auto* x = static_cast<const T*>(norm.x.address);
  const Scratch<> scale(channels);
  const Affine affine(norm, scale);
  const Activation recomputed = mask == nullptr ? norm.activation : Activation::none;
  const auto masked = [=](const Affine::Line& line, Packet input, int64_t i, int64_t n)
                          SPOOL_INLINE { return activation_gradient(recomputed, load(dy + i, n), line(input)); };

  // First pass: the sums of g and of g * (x - mean).
  const int64_t half = round_up(channels, lanes);  // in whole packets: a load stalls behind a store of part of one
  const Scratch<> partial(chunks * 2 * half);
  parallel_for(chunks, [&](int64_t task) {
    float* totals = partial + task * 2 * half;
    clear_numbers({totals}, 2 * half);
    const auto body = [=](int64_t c, int64_t n, const auto& each) SPOOL_INLINE {
      Packet sum = load(totals + c);
      Packet moment = load(totals + half + c);
      each([&, line = affine.at(c, n)](int64_t row, int64_t i) SPOOL_INLINE {
        const Packet input = load(x + i, n);
        Packet g = masked(line, input, i, n);
        if (mask != nullptr) store(dy + i, g = where_set(mask[row * mask_step + (c >> 4)] >> (c & 15), g), n);
        sum += g;
        moment = madd(g, input - line.mean, moment);
      });
      store(totals + c, sum);
      store(totals + half + c, moment);
    };
    for_channels(norm, task, body, x, dy);
  });
  const Scratch<> sums(2 * half);
  reduce_with<Sum>({1, chunks, 2 * half}, {partial}, sums);

  // Second pass: dx = scale * (g - level - slope * (x - mean)).
  const Scratch<> trend(2 * channels);
  float *levels = trend, *slopes = trend + channels;
  const float share = batch_moments ? 1 / static_cast<float>(norm.rows) : 0;
  for_packets(channels, [&](int64_t c, int64_t n) {
    const Packet inverse = Affine::inverse_deviation(norm, c, n), dweight = load(sums + half + c, n) * inverse;
    store(dweights + c, dweight, n);
    store(dbiases + c, load(sums + c, n), n);
    store(levels + c, share * load(sums + c, n), n);
    store(slopes + c, share * dweight * inverse, n);
  });
  if (dx == nullptr) return;
  const bool streaming = dx != dy && dx != x && suits_streaming({dx, norm.x.dtype}, norm.rows, channels);
  const auto body = [=](int64_t c, int64_t n, const auto& each) SPOOL_INLINE {
    const Packet level = load(levels + c, n), slope = load(slopes + c, n);
    each([=, line = affine.at(c, n)](int64_t, int64_t i) SPOOL_INLINE {
      const Packet input = load(x + i, n);
      const Packet gradient = line.scale * (masked(line, input, i, n) - madd(slope, input - line.mean, level));
      store(dx + i, gradient, n, streaming);
    });
  };
  parallel_for(chunks, [&](int64_t task) { for_channels(norm, task, body, x, dy, streaming ? dy : dx); });
}

inline void batch_norm_gradient(const BatchNorm& norm, bool batch_moments, const uint8_t* mask, Out dy, float* dweights,
                                float* dbiases, Out dx) {
  with_type(dy, [&]<class T>(T* gradient) {
    batch_norm_gradient(norm, batch_moments, reinterpret_cast<const uint16_t*>(mask), gradient, dweights, dbiases,
                        static_cast<T*>(dx.address));
  });
}

}  // namespace spool::cpu::SPOOL_ISA

// Batch normalisation, fused with a residual and a ReLU. Memory bounds it, so the forward pass reads its input once
// and the backward pass twice. Without a residual, the ReLU's mask is recomputed from the input.
#pragma once

#include <spool/core/cpu/epilogue.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void moments(int64_t rows, int64_t channels, const float* x, float* out) {
  constexpr int64_t block_rows = 128;
  const Finisher finisher({.moments = out}, divide_up(rows, block_rows), channels);
  parallel_rows(divide_up(rows, block_rows), block_rows * channels, [&](int64_t block, int64_t end) {
    for (; block < end; ++block) {
      const int64_t count = min(block_rows, rows - block * block_rows);
      const float* pointers[block_rows];
      for (int64_t row = 0; row < count; ++row) pointers[row] = x + (block * block_rows + row) * channels;
      finisher.measure(block, pointers, count, 0, channels);
    }
  });
  finisher.merge();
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

/// Calls body(row, i, c, n) for each packet of some rows: n floats at offset i, which begin at channel c.
template <class Body>
void for_rows(int64_t first, int64_t last, int64_t channels, const Body body) {
  for (int64_t row = first; row < last; ++row) {
    for_packets(channels, [&](int64_t c, int64_t n) SPOOL_INLINE { body(row, row * channels + c, c, n); });
  }
}

/// The position of the 16 bits of a ReLU's mask that hold a channel's.
SPOOL_INLINE inline uint64_t mask_word(const BatchNorm& norm, int64_t row, uint64_t channel) {
  return row * (mask_bytes(norm.channels) / 2) + channel / 16;
}

inline void batch_norm(const BatchNorm& norm, const float* residual, float* y, uint8_t* mask) {
  const Scratch<> scale(norm.channels);
  const Affine affine(norm, scale);
  parallel_rows(norm.rows, norm.channels, [&](int64_t first, int64_t last) {
    for_rows(first, last, norm.channels, [=](int64_t row, int64_t i, int64_t c, int64_t n) SPOOL_INLINE {
      Packet value = affine.apply(affine.centre(norm.x.floats() + i, c, n), c, n);
      if (residual != nullptr) value += load(residual + i, n);
      store(y + i, norm.relu ? relu(value) : value, n);
      if (mask == nullptr) return;
      uint16_t& word = reinterpret_cast<uint16_t*>(mask)[mask_word(norm, row, c)];
      word = lanes == 16 || c % 16 == 0 ? positive_bits(value) : word | positive_bits(value) << c % 16;
    });
  });
}

inline void batch_norm_gradient(const BatchNorm& norm, bool batch_moments, const uint8_t* mask, float* dy,
                                float* dweights, float* dbiases, float* dx) {
  const int64_t channels = norm.channels;
  const Scratch<> scale(channels);
  const Affine affine(norm, scale);
  const bool recompute_mask = norm.relu && mask == nullptr;
  const auto masked = [=](Packet centred, int64_t i, int64_t c, int64_t n) SPOOL_INLINE {
    const Packet g = load(dy + i, n);
    return !recompute_mask ? g : affine.apply(centred, c, n) > 0.0F ? g : zero;
  };

  // First pass: the sums of g and of g * (x - mean).
  const int64_t chunk = max(min(64, max(8, norm.rows / 128)), rows_per_task(channels)),
                chunks = divide_up(norm.rows, chunk);
  const int64_t half = round_up(channels, lanes);  // in whole packets: a load stalls behind a store of part of one
  const Scratch<> partial(chunks * 2 * half);
  parallel_for(chunks, [&](int64_t index) {
    float* totals = partial + index * 2 * half;
    clear_floats(totals, 2 * half);
    for_rows(index * chunk, min(norm.rows, (index + 1) * chunk), channels,
             [=](int64_t row, int64_t i, int64_t c, int64_t n) SPOOL_INLINE {
               const Packet centred = affine.centre(norm.x.floats() + i, c, n);
               Packet g = masked(centred, i, c, n);
               if (mask != nullptr) {
                 g = where_set(reinterpret_cast<const uint16_t*>(mask)[mask_word(norm, row, c)] >> (c & 15), g);
                 store(dy + i, g, n);
               }
               store(totals + c, load(totals + c) + g);
               store(totals + half + c, madd(g, centred, load(totals + half + c)));
             });
  });
  const Scratch<> sums(2 * half);
  reduce_with<Sum>({1, chunks, 2 * half}, partial, sums);

  // Second pass: dx = scale * (g - level - slope * (x - mean)).
  const Scratch<> line(2 * channels);
  float *level = line, *slope = line + channels;
  const float share = batch_moments ? 1 / static_cast<float>(norm.rows) : 0;
  for_packets(channels, [&](int64_t c, int64_t n) {
    const Packet inverse = Affine::inverse_deviation(norm, c, n), dweight = load(sums + half + c, n) * inverse;
    store(dweights + c, dweight, n);
    store(dbiases + c, load(sums + c, n), n);
    store(level + c, share * load(sums + c, n), n);
    store(slope + c, share * dweight * inverse, n);
  });
  if (dx == nullptr) return;
  parallel_rows(norm.rows, channels, [&](int64_t first, int64_t last) {
    for_rows(first, last, channels, [=](int64_t, int64_t i, int64_t c, int64_t n) SPOOL_INLINE {
      const Packet centred = affine.centre(norm.x.floats() + i, c, n);
      const Packet trend = madd(load(slope + c, n), centred, load(level + c, n));
      store(dx + i, load(affine.scale + c, n) * (masked(centred, i, c, n) - trend), n);
    });
  });
}

}  // namespace spool::cpu::SPOOL_ISA

// The sums are integers, so every instruction set gives the same bytes. Both passes are one loop, which mixes whole
// lines and is easy to vectorise: for the pass along the rows, a strip of them is turned on its side.
#include <spool/data/images/transform.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#define SPOOL_INLINE_HERE __attribute__((always_inline)) inline

namespace spool::data {
namespace {

constexpr int fraction_bits = 22;

/// For each kept pixel, the source pixels that make it and their weights: a triangle, or Pillow's cubic, that widens as
/// the picture shrinks.
struct Filter {
  struct Span {
    int64_t first, count;
    size_t weights;
  };
  std::vector<Span> spans;
  std::vector<int32_t> weights;  // in fixed point
  int64_t first, last;           // of all the source pixels

  Filter(const Stretch& axis, bool bicubic) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): Pillow rounds so, and it needs no call
    const auto nearest = [](double x) { return static_cast<int64_t>(x < 0 ? x - 0.5 : x + 0.5); };
    const double scale = static_cast<double>(axis.length) / static_cast<double>(axis.scaled),
                 stretch = std::max(scale, 1.0), reach = bicubic ? 2 * stretch : stretch;
    for (int64_t i = axis.first; i < axis.first + axis.count; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      const int64_t low = std::max<int64_t>(nearest(centre - reach), 0);
      const int64_t high = std::min(nearest(centre + reach), axis.length);
      const auto weight = [&](int64_t j) {
        const double x = std::abs(static_cast<double>(j) + 0.5 - centre) / stretch;
        if (!bicubic) return std::max(1 - x, 0.0);
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0.0;
      };
      double total = 0;
      for (int64_t j = low; j < high; ++j) total += weight(j);
      spans.push_back({axis.start + low, high - low, weights.size()});
      for (int64_t j = low; j < high; ++j)
        weights.push_back(static_cast<int32_t>(nearest(weight(j) / total * (1 << fraction_bits))));
    }
    first = spans.front().first;
    last = spans.back().first + spans.back().count;
    if (axis.reversed) std::reverse(spans.begin(), spans.end());
  }
};

constexpr int64_t side = 16;  // of a block of bytes
using Bytes = uint8_t __attribute__((vector_size(side)));

constexpr int64_t in_blocks(int64_t size) { return (size + side - 1) / side * side; }

/// Four rounds of interleaving turn a block.
SPOOL_INLINE_HERE void transpose_block(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch) {
  Bytes lines[2][side];
  for (int i = 0; i < side; ++i) std::memcpy(&lines[0][i], from + i * from_pitch, side);
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
#pragma GCC unroll 8
    for (int i = 0; i < side / 2; ++i) {
      const Bytes a = lines[round % 2][i], b = lines[round % 2][i + side / 2];
      lines[1 - round % 2][2 * i] =
          __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      lines[1 - round % 2][2 * i + 1] =
          __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
  for (int i = 0; i < side; ++i) std::memcpy(to + i * to_pitch, &lines[0][i], side);
}

/// Both sizes are multiples of a block's side.
SPOOL_INLINE_HERE void transpose(const uint8_t* from, int64_t rows, int64_t columns, uint8_t* to) {
  for (int64_t y = 0; y < rows; y += side) {
    for (int64_t x = 0; x < columns; x += side)
      transpose_block(from + y * columns + x, columns, to + x * rows + y, rows);
  }
}

constexpr int64_t run = 32;  // bytes whose sums stay in registers

/// Line i of `to` is span i's mix of the lines of `from`, whose first is the filter's. Lines are `size` bytes, in runs.
SPOOL_INLINE_HERE void mix(const Filter& filter, const uint8_t* from, int64_t size, uint8_t* to) {
  for (const Filter::Span& span : filter.spans) {
    const int32_t* weights = &filter.weights[span.weights];
    for (int64_t at = 0; at < size; at += run, to += run) {
      int32_t sums[run];
      for (int32_t& sum : sums) sum = 1 << (fraction_bits - 1);
      const uint8_t* line = from + (span.first - filter.first) * size + at;
      for (int64_t j = 0; j < span.count; ++j, line += size) {
        for (int64_t k = 0; k < run; ++k) sums[k] += weights[j] * line[k];
      }
      for (int64_t k = 0; k < run; ++k) to[k] = static_cast<uint8_t>(std::clamp(sums[k] >> fraction_bits, 0, 255));
    }
  }
}

SPOOL_INLINE_HERE Tensor resample_with(const Tensor& pixels, const Filter& down, const Filter& across) {
  const int64_t width = pixels.shape()[1], channels = pixels.shape()[2], rows = std::ssize(down.spans),
                columns = std::ssize(across.spans);
  const int64_t given = (across.last - across.first) * channels, wide = in_blocks(given),
                pitch = (columns * channels + run - 1) / run * run;
  // These last from picture to picture, so they are in cache and need no clearing: what lies beyond an edge is unused.
  thread_local std::array<std::vector<uint8_t>, 4> buffers;
  std::vector<uint8_t>&strip = buffers[0], &turned = buffers[1], &mixed = buffers[2], &narrow = buffers[3];
  const auto fit = [](std::vector<uint8_t>& bytes, int64_t size) {
    if (std::ssize(bytes) < size) bytes.resize(size);
  };
  fit(strip, run * wide);
  fit(turned, wide * run);
  fit(mixed, pitch * std::max(run, rows));
  fit(narrow, (down.last - down.first + run) * pitch);
  for (int64_t top = down.first; top < down.last; top += run) {
    for (int64_t y = top; y < std::min(top + run, down.last); ++y) {
      std::memcpy(&strip[(y - top) * wide], pixels.data<uint8_t>() + (y * width + across.first) * channels, given);
    }
    transpose(strip.data(), run, wide, turned.data());
    mix(across, turned.data(), channels * run, mixed.data());
    transpose(mixed.data(), pitch, run, &narrow[(top - down.first) * pitch]);
  }
  Tensor result = Tensor::empty({rows, columns, channels}, DType::uint8, Device::cpu());
  auto* to = result.mutable_data<uint8_t>();
  const bool packed = pitch == columns * channels;
  mix(down, narrow.data(), pitch, packed ? to : mixed.data());
  for (int64_t y = 0; y < rows && !packed; ++y) to = std::copy_n(&mixed[y * pitch], columns * channels, to);
  return result;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) Tensor resample_by_avx2(const Tensor& pixels, const Filter& down,
                                                        const Filter& across) {
  return resample_with(pixels, down, across);
}
#endif

}  // namespace

Tensor resample(const Tensor& pixels, const Stretch& rows, const Stretch& columns, bool bicubic) {
  const Filter down(rows, bicubic), across(columns, bicubic);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return resample_by_avx2(pixels, down, across);
#endif
  return resample_with(pixels, down, across);
}

}  // namespace spool::data

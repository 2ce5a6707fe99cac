// Kernels that treat each element alone: fills, copies, the function table and random numbers.
#pragma once

#include <spool/core/backend/integer_math.hpp>
#include <spool/core/backend/random_bits.hpp>
#include <spool/core/cpu/convert.hpp>
#include <spool/core/cpu/reduction.hpp>

namespace spool::cpu::SPOOL_ISA {

inline void clear(void* out, int64_t bytes) {
  parallel_rows(divide_up(bytes, 4), 1, [=](int64_t first, int64_t last) {
    std::memset(static_cast<char*>(out) + 4 * first, 0, min(4 * last, bytes) - 4 * first);
  });
}

inline void fill(float* out, int64_t size, float value) {
  parallel_packets(size, [=](int64_t i, int64_t count) { store(out + i, repeat(value), count); });
}

inline void random(Distribution distribution, uint64_t key, float offset, float scale, float* out, int64_t size) {
  parallel_packets(size, [=](int64_t i, int64_t count) {
    float high[lanes];
    float low[lanes];
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const uint64_t bits = detail::random_bits(key, i + lane);
      high[lane] = static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-24F;
      low[lane] = static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F;
    }
    Packet x = load(high);
    if (distribution == Distribution::normal) {  // Box and Muller's method
      x = sqrt(-2.0F * log(1.0F - x)) * cos(6.2831853F * load(low));
    }
    store(out + i, madd(scale, x, repeat(offset)), count);
  });
}

/// Calls run(first, second, position, size) for stretches of the walk's innermost loop: the offsets into its two
/// arrays, and the position in the order of the walk.
template <class Run>
void walk_runs(const Walk& walk, const Run& run) {
  const int inner = walk.rank - 1;
  const int64_t length = walk.sizes[inner];
  int64_t size = 1;
  for (int level = 0; level < walk.rank; ++level) size *= walk.sizes[level];
  parallel_rows(size, 1, [&](int64_t position, int64_t end) {
    int64_t index[8];
    int64_t first = 0;
    int64_t second = 0;
    for (int64_t level = inner, rest = position; level >= 0; rest /= walk.sizes[level--]) {
      index[level] = rest % walk.sizes[level];
      first += index[level] * walk.first[level];
      second += index[level] * walk.second[level];
    }
    while (position < end) {
      int64_t advance = min(length - index[inner], end - position);
      run(first, second, position, advance);
      position += advance;
      for (int level = inner; level >= 0 && advance > 0; --level) {  // count up, with carry
        const bool carry = index[level] + advance == walk.sizes[level];
        const int64_t move = carry ? -index[level] : advance;
        index[level] += move;
        first += move * walk.first[level];
        second += move * walk.second[level];
        advance = carry ? 1 : 0;
      }
    }
  });
}

template <int64_t Bytes>
void copy_elements(const Walk& walk, const char* from, char* to) {
  const int64_t from_step = walk.first[walk.rank - 1], to_step = walk.second[walk.rank - 1];
  walk_runs(walk, [=](int64_t first, int64_t second, int64_t, int64_t size) {
    if (from_step == 1 && to_step == 1) {
      std::memcpy(to + second * Bytes, from + first * Bytes, size * Bytes);
      return;
    }
    for (int64_t i = 0; i < size; ++i) {
      std::memcpy(to + (second + i * to_step) * Bytes, from + (first + i * from_step) * Bytes, Bytes);
    }
  });
}

inline void copy(const Walk& walk, int64_t bytes, const void* from, void* to) {
  const auto elements = bytes == 1   ? copy_elements<1>
                        : bytes == 2 ? copy_elements<2>
                        : bytes == 4 ? copy_elements<4>
                                     : copy_elements<8>;
  elements(walk, static_cast<const char*>(from), static_cast<char*>(to));
}

/// Between float32 and bfloat16, which is hot; the other dtypes share one copy for all instruction sets.
inline void convert(int64_t size, DType from_dtype, const void* from, DType to_dtype, void* to) {
  const auto known = [](DType dtype) { return dtype == DType::float32 || dtype == DType::bfloat16; };
  if (!known(from_dtype) || !known(to_dtype)) return cpu::convert(size, from_dtype, from, to_dtype, to);
  parallel_rows(size, 1, [=](int64_t first, int64_t last) {
    copy_numbers(In{from, from_dtype} + first, Out{to, to_dtype} + first, last - first);
  });
}

template <class Function>
void map_with(const Walk& walk, In xs, In ys, Out out, Function function) {
  const bool x_moves = walk.first[walk.rank - 1] != 0, y_moves = walk.second[walk.rank - 1] != 0;
  walk_runs(walk, [=](int64_t first, int64_t second, int64_t position, int64_t size) {
    const In x = xs + first, y = ys + second;
    const Out result = out + position;
    const Packet still_x = repeat(load_one(x)), still_y = repeat(load_one(y));
    for_packets(size, [=](int64_t i, int64_t count) SPOOL_INLINE {
      store(result + i, function(x_moves ? load(x + i, count) : still_x, y_moves ? load(y + i, count) : still_y),
            count);
    });
  });
}

inline void map(detail::Function function, const Walk& walk, In xs, In ys, float constant, Out out) {
  if (ys.address == nullptr) ys = {&constant};
#define SPOOL_CASE(name, first, second, expression) \
  case detail::Function::name:                      \
    return map_with(walk, xs, ys, out,              \
                    [](Packet first, [[maybe_unused]] Packet second) -> Packet { return expression; });
#define SPOOL_UNARY(name, value, reads, gradient) \
  SPOOL_CASE(name, x, y, value) SPOOL_CASE(name##_gradient, g, v, gradient)
#define SPOOL_BINARY(name, value) SPOOL_CASE(name, x, y, value)
  switch (function) {
    SPOOL_UNARY_FUNCTIONS(SPOOL_UNARY)
    SPOOL_BINARY_FUNCTIONS(SPOOL_BINARY)
  }
#undef SPOOL_CASE
#undef SPOOL_UNARY
#undef SPOOL_BINARY
}

inline void map_integers(detail::Function function, const Walk& walk, const int64_t* x, const int64_t* y,
                         int64_t* out) {
  const int64_t x_step = walk.first[walk.rank - 1], y_step = walk.second[walk.rank - 1];
  walk_runs(walk, [=](int64_t first, int64_t second, int64_t position, int64_t size) {
    for (int64_t i = 0; i < size; ++i)
      out[position + i] = apply(function, x[first + i * x_step], y[second + i * y_step]).value;
  });
}

/// Of a fixed length, so that the compiler turns it into packets.
constexpr int64_t pixel_run = 64;
__attribute__((noinline)) inline void scale_run(const uint8_t* __restrict pixels, const float* __restrict scale,
                                                const float* __restrict shift, float* __restrict out) {
  for (int64_t i = 0; i < pixel_run; ++i) out[i] = static_cast<float>(pixels[i]) * scale[i] + shift[i];
}

inline void scale_pixels(int64_t size, int64_t channels, const uint8_t* pixels, const float* line, float* out) {
  // The line is repeated until it fills a whole number of runs.
  const int64_t period = pixel_run * channels;
  const Scratch<> scale(period), shift(period);
  for (int64_t i = 0; i < period; ++i) scale[i] = line[i % channels], shift[i] = line[channels + i % channels];
  parallel_rows(size / period, period, [&](int64_t first, int64_t last) {
    for (int64_t at = first * period; at < last * period; at += period) {
      for (int64_t i = 0; i < period; i += pixel_run) scale_run(pixels + at + i, scale + i, shift + i, out + at + i);
    }
  });
  for (int64_t i = size / period * period; i < size; ++i)
    out[i] = static_cast<float>(pixels[i]) * scale[i % period] + shift[i % period];
}

}  // namespace spool::cpu::SPOOL_ISA

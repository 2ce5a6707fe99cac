// Kernels that treat each element alone: fills, copies, the function table and random numbers.
#pragma once

#include <spool/core/backend/integer_math.hpp>
#include <spool/core/backend/random_bits.hpp>
#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/grid.hpp>

namespace spool::cuda {

inline void clear(void* out, int64_t bytes) { check(cudaMemsetAsync(out, 0, bytes, stream()), "cudaMemsetAsync"); }

inline void fill(float* out, int64_t size, float value) {
  for_each(size, [=] __device__(int64_t i) { out[i] = value; });
}

inline void random(Distribution distribution, uint64_t key, float offset, float scale, float* out, int64_t size) {
  const Live<uint64_t> live = live_key(key);
  for_each(size, [=] __device__(int64_t i) {
    const uint64_t bits = detail::random_bits(live.get(), i);
    float x = static_cast<float>(bits >> 40) * 0x1p-24F;
    if (distribution == Distribution::normal) {  // Box and Muller's method
      x = sqrtf(-2 * logf(1 - x)) * cosf(6.2831853F * (static_cast<float>(bits & 0xffffff) * 0x1p-24F));
    }
    out[i] = fmaf(scale, x, offset);
  });
}

inline int64_t length_of(const Walk& walk) {
  int64_t size = 1;
  for (int level = 0; level < walk.rank; ++level) size *= walk.sizes[level];
  return size;
}

struct Offsets {
  int64_t first, second;
};

/// Where a walk is in its two arrays at a position.
__device__ __forceinline__ Offsets locate(const Walk& walk, int64_t position) {
  Offsets at{0, 0};
  each<7>([&](int k) {
    const int level = 7 - k;
    if (level >= walk.rank) return;
    const int64_t rest = position / walk.sizes[level], index = position - rest * walk.sizes[level];
    at = {at.first + index * walk.first[level], at.second + index * walk.second[level]};
    position = rest;
  });
  return {at.first + position * walk.first[0], at.second + position * walk.second[0]};
}

template <class T>
void copy_elements(const Walk& walk, const void* from, void* to) {
  for_each(length_of(walk), [=] __device__(int64_t i) {
    const Offsets at = locate(walk, i);
    static_cast<T*>(to)[at.second] = static_cast<const T*>(from)[at.first];
  });
}

/// Contiguous runs are copied in words of up to 16 bytes.
inline void copy(const Walk& given, int64_t bytes, const void* from, void* to) {
  Walk walk = given;
  for (const int inner = walk.rank - 1; bytes < 16 && walk.first[inner] == 1 && walk.second[inner] == 1; bytes *= 2) {
    uint64_t odd = (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) / bytes | walk.sizes[inner];
    for (int level = 0; level < inner; ++level) odd |= walk.first[level] | walk.second[level];
    if (odd % 2 == 1) break;
    walk.sizes[inner] /= 2;
    for (int level = 0; level < inner; ++level) walk.first[level] /= 2, walk.second[level] /= 2;
  }
  const auto elements = bytes == 1   ? copy_elements<uint8_t>
                        : bytes == 2 ? copy_elements<uint16_t>
                        : bytes == 4 ? copy_elements<uint32_t>
                        : bytes == 8 ? copy_elements<uint64_t>
                                     : copy_elements<uint4>;
  elements(walk, from, to);
}

template <int N>
void map_with(detail::Function function, const Walk& walk, In xs, In ys, float constant, Out out) {
  const bool x_moves = walk.first[walk.rank - 1] != 0, y_moves = walk.second[walk.rank - 1] != 0;
  for_each(length_of(walk) / N, [=] __device__(int64_t i) {
    using std::cos, std::erf, std::erfc, std::exp, std::floor, std::isnan, std::log, std::log1p, std::pow, std::sin,
        std::sqrt, std::tanh;
    constexpr float zero = 0;
    const Offsets at = locate(walk, i * N);
    Vector<N> a = x_moves ? load<N>(xs, at.first) : repeat<N>(read(xs, at.first));
    const Vector<N> b = ys.address == nullptr ? repeat<N>(constant)
                        : y_moves             ? load<N>(ys, at.second)
                                              : repeat<N>(read(ys, at.second));
#define SPOOL_CASE(name, first, second, expression)             \
  case detail::Function::name:                                  \
    each<N>([&](int k) {                                        \
      [[maybe_unused]] const float first = a[k], second = b[k]; \
      a[k] = expression;                                        \
    });                                                         \
    break;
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
    store(out, i * N, a);
  });
}

inline void map(detail::Function function, const Walk& walk, In xs, In ys, float constant, Out out) {
  (walk.sizes[walk.rank - 1] % 8 == 0 ? map_with<8> : map_with<1>)(function, walk, xs, ys, constant, out);
}

inline void map_integers(detail::Function function, const Walk& walk, const int64_t* x, const int64_t* y,
                         int64_t* out) {
  for_each(length_of(walk), [=] __device__(int64_t i) {
    const Offsets at = locate(walk, i);
    out[i] = apply(function, x[at.first], y[at.second]).value;
  });
}

template <int N>
void convert_floats(int64_t size, In from, Out to) {
  for_each(size / N, [=] __device__(int64_t i) { store(to, i * N, load<N>(from, i * N)); });
}

inline void convert(int64_t size, DType from_dtype, const void* from, DType to_dtype, void* to) {
  if (is_float(from_dtype) && is_float(to_dtype)) {
    return (size % 8 == 0 ? convert_floats<8> : convert_floats<1>)(size, {from, from_dtype}, {to, to_dtype});
  }
  for_each(size, [=] __device__(int64_t i) {
    const double x = from_dtype == DType::float64 ? static_cast<const double*>(from)[i]
                     : from_dtype == DType::int64 ? static_cast<double>(static_cast<const int64_t*>(from)[i])
                     : from_dtype == DType::int32 ? static_cast<double>(static_cast<const int32_t*>(from)[i])
                     : from_dtype == DType::uint8 ? static_cast<double>(static_cast<const uint8_t*>(from)[i])
                                                  : read({from, from_dtype}, i);
    const int64_t whole = std::isnan(x)  ? 0
                          : x >= 0x1p63  ? INT64_MAX
                          : x <= -0x1p63 ? INT64_MIN
                                         : static_cast<int64_t>(x);
    switch (to_dtype) {
      case DType::float64: static_cast<double*>(to)[i] = x; break;
      case DType::int64: static_cast<int64_t*>(to)[i] = whole; break;
      case DType::int32:
        static_cast<int32_t*>(to)[i] = static_cast<int32_t>(max(INT32_MIN, min(whole, INT32_MAX)));
        break;
      case DType::uint8: static_cast<uint8_t*>(to)[i] = static_cast<uint8_t>(max(0, min(whole, 255))); break;
      default: write({to, to_dtype}, i, static_cast<float>(x));
    }
  });
}

inline void scale_pixels(int64_t size, int64_t channels, const uint8_t* pixels, const float* line, float* out) {
  for_each(size / channels, [=] __device__(int64_t pixel) {
    for (int64_t c = 0, i = pixel * channels; c < channels; ++c, ++i) {
      out[i] = static_cast<float>(pixels[i]) * line[c] + line[channels + c];
    }
  });
}

}  // namespace spool::cuda

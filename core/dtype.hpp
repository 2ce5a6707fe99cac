// The types of a tensor's numbers.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

namespace spool {

/// Arithmetic is in float32, also on numbers that are stored as bfloat16 or, on a GPU, float16; between integers it is
/// in int64. Labels and tokens are int64, pixels uint8. float64 is for storage.
enum class DType : uint8_t { float32, float16, bfloat16, float64, int32, int64, uint8 };

std::string to_string(DType dtype);
int64_t size_of(DType dtype);

/// Whether arithmetic takes this dtype, on some device.
constexpr bool is_float(DType dtype) { return dtype <= DType::bfloat16; }

constexpr bool is_integer(DType dtype) { return dtype >= DType::int32; }

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::float32;
  if constexpr (std::is_same_v<T, double>) return DType::float64;
  if constexpr (std::is_same_v<T, int32_t>) return DType::int32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::int64;
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int32_t> ||
                    std::is_same_v<T, int64_t> || std::is_same_v<T, uint8_t>,
                "tensors hold float, double, int32_t, int64_t or uint8_t");
  return DType::uint8;
}

}  // namespace spool

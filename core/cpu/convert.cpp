// Conversion between dtypes. It is not hot, so one copy serves every instruction set.
#include <spool/core/cpu/convert.hpp>

#include <Eigen/Core>
#include <algorithm>
#include <limits>

namespace spool::cpu {
namespace {

/// Calls `visitor` with a value of the C++ type of `dtype`.
template <class Visitor>
void visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::float16: return visitor(Eigen::half());
    case DType::bfloat16: return visitor(Eigen::bfloat16());
    case DType::float64: return visitor(double{});
    case DType::int32: return visitor(int32_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::uint8: return visitor(uint8_t{});
    default: return visitor(float{});
  }
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_integral_v<To>) {
    const auto wide = static_cast<double>(value);
    if (std::isnan(wide)) return 0;
    if (wide <= static_cast<double>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (wide >= static_cast<double>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    return static_cast<To>(wide);
  } else if constexpr (std::is_same_v<To, double>) {
    return static_cast<double>(value);
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

}  // namespace

void convert(int64_t size, DType from_dtype, const void* from, DType to_dtype, void* to) {
  visit(from_dtype, [&]<class From>(From) {
    visit(to_dtype, [&]<class To>(To) {
      const auto* first = static_cast<const From*>(from);
      std::transform(first, first + size, static_cast<To*>(to), convert_one<To, From>);
    });
  });
}

}  // namespace spool::cpu

// Private: the elementwise functions that give integers for integers. The kernels of every device share them.
#pragma once

#include <spool/core/backend/seam.hpp>

namespace spool::seam {

struct IntegerResult {
  int64_t value;
  bool defined = true;  // or else the function needs floats
};

/// Overflow wraps around, and division by 0 gives 0.
SPOOL_INLINE constexpr IntegerResult apply(detail::Function function, int64_t x, int64_t y) {
  using F = detail::Function;
  const auto a = static_cast<uint64_t>(x), b = static_cast<uint64_t>(y);
  const auto negated = static_cast<int64_t>(0 - a);
  switch (function) {
    case F::negate: return {negated};
    case F::abs: return {x < 0 ? negated : x};
    case F::square: return {static_cast<int64_t>(a * a)};
    case F::add: return {static_cast<int64_t>(a + b)};
    case F::subtract: return {static_cast<int64_t>(a - b)};
    case F::multiply: return {static_cast<int64_t>(a * b)};
    case F::floor_divide: return {y == 0 ? 0 : y == -1 ? negated : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0)};
    case F::minimum: return {min(x, y)};
    case F::maximum: return {max(x, y)};
    case F::equal: return {x == y ? 1 : 0};
    case F::not_equal: return {x != y ? 1 : 0};
    case F::above: return {x > y ? 1 : 0};
    case F::at_least: return {x >= y ? 1 : 0};
    case F::only_if: return {y != 0 ? x : 0};
    case F::unless: return {y != 0 ? 0 : x};
    default: return {0, false};
  }
}

}  // namespace spool::seam

// The tokens that every vocabulary and every text model begin with.
#pragma once

#include <cstdint>
#include <vector>

namespace spool {

using Tokens = std::vector<int64_t>;

namespace token {
inline constexpr int64_t padding = 0, unknown = 1, start = 2, end = 3;
inline constexpr int64_t reserved = 4;  // how many these are
}  // namespace token

}  // namespace spool

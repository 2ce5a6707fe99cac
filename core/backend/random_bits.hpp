// The function behind all random numbers, shared with the kernels.
#pragma once

#include <cstdint>

namespace spool::detail {

/// Word `index` of the stream `key`: SplitMix64, entered at any position. Static, so that each instruction set's
/// kernels keep their own copy.
static constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace spool::detail

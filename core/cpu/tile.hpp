// Private: names the kinds of instruction with which the CPU can multiply matrices.
#pragma once

namespace spool::cpu {

enum class Tile {
  floats,  // fused multiply-adds; bfloat16 is widened for them
  dot,     // AVX-512 BF16
  amx,
};

/// The one that serves bf16 here.
Tile bf16_tile();

}  // namespace spool::cpu

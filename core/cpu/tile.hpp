// Private: the instructions that a product can run on.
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

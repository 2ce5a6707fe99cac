// Private: names the kinds of instruction with which the CPU can multiply matrices.
#pragma once

namespace spool::cpu {

enum class Tile {
  floats,  // fused multiply-adds; bfloat16 is widened for them
  dot,     // AVX-512 BF16
  amx,
  bytes,  // int8
  vnni,   // int8 in one instruction. Its operands are those of `bytes`
};

/// The one that serves bf16 here. The first call asks the system for AMX, if the processor has it.
Tile bf16_tile();
/// Whether the processor's best tile is `dot`. This asks the system for nothing.
bool prefers_dot_tile();
bool has_vnni();

}  // namespace spool::cpu

// Chooses, once, among the builds of kernels.cpp, and among the tiles for bfloat16.
#include <cstdlib>
#include <spool/core/backend/seam.hpp>
#include <spool/core/cpu/tile.hpp>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <vector>

#ifdef SPOOL_BUILT_AVX2
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace spool {
namespace cpu {
// clang-format off
namespace baseline { const seam::Kernels& kernels(); }
namespace avx2 { const seam::Kernels& kernels(); }
namespace avx512 { const seam::Kernels& kernels(); }
namespace avx512_bf16 { const seam::Kernels& kernels(); }
// clang-format on
}  // namespace cpu

namespace {

struct Build {
  std::string name;
  const seam::Kernels& (*kernels)();
  cpu::Tile tile = cpu::Tile::floats;
  bool vnni = false;
};

#ifdef SPOOL_BUILT_AVX2
bool has_avx_vnni() {
  unsigned registers[4] = {};
  __get_cpuid_count(7, 1, &registers[0], &registers[1], &registers[2], &registers[3]);
  return (registers[0] & 1U << 4) != 0;
}
#endif

#ifdef SPOOL_BUILT_AVX512_BF16
bool has_amx() {
  unsigned registers[4] = {};
  __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2], &registers[3]);
  constexpr unsigned bf16_and_tiles = 1U << 22 | 1U << 24;
  return (registers[3] & bf16_and_tiles) == bf16_and_tiles;
}

/// Linux saves AMX's registers only for a process that has asked, and may refuse. Asking enlarges every signal's frame,
/// after which a small `sigaltstack` fails, so only a program that computes in bf16 asks.
bool request_amx() {
  constexpr int request_permission = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

Build choose() {
  const char* variable = std::getenv("SPOOL_ISA");
  const std::string wanted = variable != nullptr ? variable : "";
  std::vector<Build> usable{{"baseline", cpu::baseline::kernels}};
#ifdef SPOOL_BUILT_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    usable.push_back({"avx2", cpu::avx2::kernels});
    if (has_avx_vnni()) usable.push_back({"avx2_vnni", cpu::avx2::kernels, cpu::Tile::floats, true});
  }
#endif
#ifdef SPOOL_BUILT_AVX512
  if (usable.size() > 1 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    usable.push_back({"avx512", cpu::avx512::kernels});
    if (__builtin_cpu_supports("avx512vnni"))
      usable.push_back({"avx512_vnni", cpu::avx512::kernels, cpu::Tile::floats, true});
  }
#endif
  // The best build without the instructions for bfloat16 has their models, unless it is the baseline.
  std::vector<Build> all;
  if (usable.size() > 1) {
    all = {{"avx512_bf16_model", usable.back().kernels, cpu::Tile::dot},
           {"amx_model", usable.back().kernels, cpu::Tile::amx}};
  }
#ifdef SPOOL_BUILT_AVX512_BF16
  if (usable.back().name == "avx512_vnni" && __builtin_cpu_supports("avx512bf16")) {
    usable.push_back({"avx512_bf16", cpu::avx512_bf16::kernels, cpu::Tile::dot, true});
    if (has_amx()) usable.push_back({"amx", cpu::avx512_bf16::kernels, cpu::Tile::amx, true});
  }
#endif
  if (wanted.empty()) return usable.back();
  all.insert(all.begin(), usable.begin(), usable.end());
  std::string names;
  for (const Build& build : all) {
    if (build.name == wanted) return build;
    names += (names.empty() ? "" : ", ") + build.name;
  }
  throw Error(detail::text("SPOOL_ISA is '", wanted, "', but this processor runs only: ", names, "."));
}

const Build& chosen() {
  static const Build build = choose();
  return build;
}

}  // namespace

const seam::Kernels& seam::cpu_kernels() { return chosen().kernels(); }
bool cpu::prefers_dot_tile() { return chosen().tile == Tile::dot; }
bool cpu::has_vnni() { return chosen().vnni; }

cpu::Tile cpu::bf16_tile() {
#ifdef SPOOL_BUILT_AVX512_BF16
  static const bool refused = chosen().name == "amx" && !request_amx();
  if (refused) return Tile::dot;
#endif
  return chosen().tile;
}

std::string instruction_set() { return chosen().name; }

}  // namespace spool

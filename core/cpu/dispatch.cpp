// Chooses, once, among the builds of kernels.cpp.
#include <cstdlib>
#include <spool/core/backend/seam.hpp>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <vector>

namespace spool {
namespace cpu {
// clang-format off
namespace baseline { const seam::Kernels& kernels(); }
namespace avx2 { const seam::Kernels& kernels(); }
namespace avx512 { const seam::Kernels& kernels(); }
// clang-format on
}  // namespace cpu

namespace {

struct Build {
  std::string name;
  const seam::Kernels& (*kernels)();
};

Build choose() {
  std::vector<Build> usable{{"baseline", cpu::baseline::kernels}};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    usable.push_back({"avx2", cpu::avx2::kernels});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
      usable.push_back({"avx512", cpu::avx512::kernels});
    }
  }
#endif
  const char* wanted = std::getenv("SPOOL_ISA");
  if (wanted == nullptr || *wanted == '\0') return usable.back();
  std::string names;
  for (const Build& build : usable) {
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
std::string instruction_set() { return chosen().name; }

}  // namespace spool

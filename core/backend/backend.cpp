// The tables of the CPU and of the meta device.
#include <spool/core/backend/backend.hpp>

#include <spool/core/memory/cpu_cache.hpp>

namespace spool::seam {

const Backend& backend_of(Device device) {
  static const Backend cpu{
      .has_float16 = false,
      .supports = [](Device,
                     Precision precision) { return precision != Precision::tf32 && precision != Precision::fp16; },
      .allocate = [](Device, int64_t bytes) { return cpu::allocate(bytes); },
      .release = [](Device, void* address, int64_t bytes) { cpu::release(address, bytes); },
      .limit_cache = [](Device, int64_t bytes) { cpu::limit_cache(bytes); },
      .run = [](Device, const std::function<void(const Kernels&)>& call) { call(cpu_kernels()); }};
  static const Backend meta{.has_values = false};
  return device.is_cuda() ? cuda_backend() : device == Device::cpu() ? cpu : meta;
}

}  // namespace spool::seam

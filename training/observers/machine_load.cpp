#include <spool/training/observers/machine_load.hpp>

#include <dlfcn.h>
#include <fmt/format.h>

#include <ctime>
#include <utility>

namespace spool::detail {
namespace {

/// nvmlMemory_v2_t. `used` is what all processes hold, as nvidia-smi shows it.
struct NvmlMemory {
  unsigned version = sizeof(NvmlMemory) | 2U << 24;
  int64_t total = 0, reserved = 0, free = 0, used = 0;
};

/// NVML comes with the driver. It numbers all of the machine's GPUs, and CUDA only those that this job may use.
void add_gpu_loads(Json& figures) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  const auto call = [](const char* name, auto... arguments) {
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(decltype(arguments)...)>(function)(arguments...) == 0;
  };
  static const bool started = call("nvmlInit_v2");
  static const auto count = static_cast<int>(find_gpus().devices.size());
  for (int index = 0; started && index < count; ++index) {
    void* gpu = nullptr;
    unsigned percents[2] = {};  // of the time in kernels, and in memory accesses
    unsigned milliwatts = 0;
    if (!call("nvmlDeviceGetHandleByPciBusId_v2", pci_address(Device::cuda(index)).c_str(), &gpu)) continue;
    if (call("nvmlDeviceGetUtilizationRates", gpu, percents))
      figures[fmt::format("gpu{}_percent", index)] = percents[0];
    if (NvmlMemory memory; call("nvmlDeviceGetMemoryInfo_v2", gpu, &memory))
      figures[fmt::format("gpu{}_mib", index)] = mebibytes(memory.used);
    if (call("nvmlDeviceGetPowerUsage", gpu, &milliwatts))
      figures[fmt::format("gpu{}_watts", index)] = milliwatts / 1e3;
  }
}

}  // namespace

double MachineLoad::processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

Json MachineLoad::read(Device device) {
  const double used = processor_seconds(), before = std::exchange(processor_seconds_, used);
  Json figures{{"rss_mib", mebibytes(resident_memory())},
               {"peak_tensor_mib", mebibytes(memory_use(device).peak_bytes)},
               {"cpu_percent", std::round(100 * (used - before) / std::exchange(since_, {}).seconds())}};
  if (device.is_cuda()) add_gpu_loads(figures);
  return figures;
}

}  // namespace spool::detail

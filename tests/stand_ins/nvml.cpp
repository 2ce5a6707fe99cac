// NVML for the emulator: two GPUs. The first is another job's, and the second is the one that CUDA calls 0.
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming)
namespace {
unsigned numbers[] = {0, 1};
}

extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** gpu) {
  *gpu = &numbers[std::string_view(address) == "0000:3B:00.0" ? 1 : 0];
  return 0;
}
int nvmlDeviceGetUtilizationRates(void* gpu, unsigned* percents) {
  percents[0] = 87 + *static_cast<unsigned*>(gpu);
  return 0;
}
int cudaMemGetInfo(size_t* free, size_t* total);  // the emulator's
int nvmlDeviceGetMemoryInfo_v2(void* /*gpu*/, size_t* memory) {
  cudaMemGetInfo(&memory[3], &memory[1]);
  memory[4] = memory[1] - memory[3];
  return 0;
}
int nvmlDeviceGetPowerUsage(void* gpu, unsigned* milliwatts) {
  *milliwatts = 312500;
  return gpu == &numbers[1] ? 0 : 3;
}
}
// NOLINTEND(readability-identifier-naming)

// NVML for the emulator: two GPUs, of which the second does not tell its power.
// NOLINTBEGIN(readability-identifier-naming)
namespace {
unsigned numbers[] = {0, 1};
}

extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** gpu) {
  *gpu = &numbers[index];
  return 0;
}
int nvmlDeviceGetUtilizationRates(void* gpu, unsigned* percents) {
  percents[0] = 87 + *static_cast<unsigned*>(gpu);
  return 0;
}
int nvmlDeviceGetPowerUsage(void* gpu, unsigned* milliwatts) {
  *milliwatts = 312500;
  return gpu == &numbers[0] ? 0 : 3;
}
}
// NOLINTEND(readability-identifier-naming)

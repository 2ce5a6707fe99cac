#include <spool/core/device.hpp>

#include <array>
#include <spool/core/backend/backend.hpp>
#include <spool/core/error.hpp>
#include <spool/core/precision.hpp>
#include <utility>

namespace spool {
namespace {
thread_local Device current_device = Device::cpu();
thread_local Precision thread_precision = Precision::fp32;
}  // namespace

Device Device::cuda(int index) {
  detail::require(0 <= index && index < most_gpus, "Device::cuda", "GPUs are numbered from 0 to ", most_gpus - 1,
                  ", not ", index, ".");
  return Device(Kind::cuda, index);
}

Device Device::named(const std::string& name) {
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  for (int index = 0; index < most_gpus; ++index) {
    if (name == to_string(cuda(index))) return cuda(index);
  }
  throw Error("there is no device '" + name + "'. The choices are cpu, cuda, and cuda:N for GPU number N.");
}

Device Device::best() { return find_gpus().present ? cuda() : cpu(); }
Device Device::current() { return current_device; }

std::string to_string(Device device) {
  if (device.is_cuda()) return detail::text("cuda:", device.index());
  return device == Device::cpu() ? "cpu" : "meta";
}

DeviceScope::DeviceScope(Device device) : outer_(std::exchange(current_device, device)) {}
DeviceScope::~DeviceScope() { current_device = outer_; }

void synchronize(Device device) { seam::backend_of(device).synchronize(device); }
int64_t available_memory(Device device) { return seam::backend_of(device).available_memory(device); }

std::string to_string(Precision precision) {
  return std::array{"fp32", "tf32", "fp16", "bf16", "int8"}.at(static_cast<size_t>(precision));
}

bool supports(Device device, Precision precision) { return seam::backend_of(device).supports(device, precision); }

Precision current_precision() { return thread_precision; }
PrecisionScope::PrecisionScope(Precision precision) : outer_(std::exchange(thread_precision, precision)) {}
PrecisionScope::~PrecisionScope() { thread_precision = outer_; }

DType detail::product_dtype(Device device) {
  require(thread_precision != Precision::int8 || !device.is_cuda(), "int8", "it runs only on the CPU.");
  return seam::backend_of(device).taken_as(stored_as(thread_precision));
}

std::string version() { return SPOOL_VERSION; }

}  // namespace spool

#include <spool/core/device.hpp>

#include <utility>

namespace spool {
namespace {
thread_local Device current_device = Device::cpu();
}

Device Device::current() { return current_device; }
DeviceScope::DeviceScope(Device device) : outer_(std::exchange(current_device, device)) {}
DeviceScope::~DeviceScope() { current_device = outer_; }

std::string version() { return SPOOL_VERSION; }

}  // namespace spool

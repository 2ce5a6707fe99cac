// Where tensors live, and what the machine offers.
#pragma once

#include <cstdint>
#include <string>

namespace spool {

class Device {
 public:
  static constexpr Device cpu() { return Device(Kind::cpu); }
  /// Shapes without data. Ops check shapes and count memory and arithmetic, but compute nothing.
  static constexpr Device meta() { return Device(Kind::meta); }
  /// Where this thread's new tensors and layers go: the CPU, unless a `DeviceScope` lives.
  static Device current();

  bool operator==(const Device&) const = default;
  friend std::string to_string(Device device) { return device.kind_ == Kind::cpu ? "cpu" : "meta"; }

 private:
  enum class Kind : uint8_t { cpu, meta };
  constexpr explicit Device(Kind kind) : kind_(kind) {}
  Kind kind_;
};

/// Sets `Device::current()` while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  Device outer_;
};

/// Compute threads, 1 to 1,024. The default follows the affinity mask and the container's quota.
int thread_count();
void set_thread_count(int count);

/// The CPU kernels in use: "avx512", "avx2" or "baseline". The environment variable SPOOL_ISA picks a lower one.
std::string instruction_set();

/// Bytes of tensors on a device: now, and at most since the last reset.
struct MemoryUse {
  int64_t bytes, peak_bytes;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);

/// Bytes that this process could still take, within the container's limit.
int64_t available_memory();
/// The most resident memory that this process has had, in bytes.
int64_t peak_resident_memory();

/// The library's version, such as "0.1.0".
std::string version();

}  // namespace spool

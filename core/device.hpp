// Where tensors live, and what the machine offers.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace spool {

class Device {
 public:
  static constexpr Device cpu() { return Device(Kind::cpu); }
  /// A GPU. If it cannot be used, the first tensor on it throws an Error that says why.
  static Device cuda(int index = 0);
  /// Shapes without data. Ops check shapes and count memory and arithmetic, but compute nothing.
  static constexpr Device meta() { return Device(Kind::meta); }
  /// "cpu", "cuda" or "cuda:N".
  static Device named(const std::string& name);
  /// The first GPU if the machine has one, else the CPU.
  static Device best();
  /// Where this thread's new tensors and layers go: the CPU, unless a `DeviceScope` lives.
  static Device current();

  static constexpr int most_gpus = 64;

  bool is_cuda() const { return kind_ == Kind::cuda; }
  /// A GPU's number; 0 for the others.
  int index() const { return index_; }
  bool operator==(const Device&) const = default;

 private:
  enum class Kind : uint8_t { cpu, cuda, meta };
  constexpr explicit Device(Kind kind, int index = 0) : kind_(kind), index_(static_cast<uint8_t>(index)) {}
  Kind kind_;
  uint8_t index_;
};

std::string to_string(Device device);

/// Sets `Device::current()` while it lives.
class DeviceScope {
 public:
  [[nodiscard]] explicit DeviceScope(Device device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  Device outer_;
};

struct Gpus {
  struct Gpu {
    std::string name;
    int capability;  // 90 for compute capability 9.0
    int64_t bytes;
  };
  bool present = false;  // a driver answers, whether or not spool can use it
  std::vector<Gpu> devices = {};
  std::string problem = {};                          // why none can be used, in one line; else empty
  std::map<std::string, std::string> versions = {};  // of the driver and the libraries
};
Gpus find_gpus();
/// Such as "0000:3B:00.0". nvidia-smi and NVML know a GPU by this; their numbers need not be CUDA's.
std::string pci_address(Device gpu);

/// A GPU runs its work after the calls that queue it have returned. Reading a tensor waits for it, and so does this.
void synchronize(Device device);

/// Whether a GPU times cuDNN's algorithms for each new convolution and takes the fastest, repeatable or not. Without
/// this, the choice follows from the shapes, and the same seed gives the same bits.
void set_autotune(bool on);

/// Compute threads, 1 to 1,024. The default follows the affinity mask and the container's quota.
int thread_count();
void set_thread_count(int count);

/// The CPU kernels in use: "amx", "avx512_bf16" and the others of docs/cpu.md. The environment variable SPOOL_ISA
/// picks a lower one.
std::string instruction_set();

/// Rounded up.
constexpr int64_t mebibytes(int64_t bytes) { return (bytes + (1 << 20) - 1) >> 20; }

/// Bytes of tensors on a device: now, and at most since the last reset.
struct MemoryUse {
  int64_t bytes, peak_bytes;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);

/// Limits what a device's allocator holds, in use or spare. The CPU's gives spare pages back to the system. A
/// GPU's takes all the bytes at once, and then no more.
void limit_cache(Device device, int64_t bytes);

/// Bytes that this process could still take, within the container's limit.
int64_t available_memory();
/// The same for tensors on a device.
int64_t available_memory(Device device);
/// The resident memory that this process has, and the most that it has had, in bytes.
int64_t resident_memory();
int64_t peak_resident_memory();

/// The library's version, such as "0.1.0".
std::string version();

}  // namespace spool

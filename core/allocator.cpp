// The CPU's caching allocator, and the count of each device's bytes. Fresh pages cost a fault each, so large blocks are
// cut from long stretches of address space. A training loop touches no new page after its first steps.
#include <spool/core/allocator.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <spool/core/cuda/backend.hpp>
#include <spool/core/error.hpp>
#include <spool/core/free_blocks.hpp>
#include <spool/core/system.hpp>

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
#endif

namespace spool {
namespace {

constexpr int64_t mebibyte = 1 << 20;
constexpr std::align_val_t alignment{64};

// Smaller blocks come from the C++ allocator. So do all under the address sanitizer, which then sees overruns.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr int64_t smallest_cached = int64_t{1} << 30;
#else
constexpr int64_t smallest_cached = 32 << 10;
#endif

[[noreturn]] void out_of_memory(int64_t bytes, const std::string& cause) {
  throw OutOfMemory(fmt::format("out of memory: {} MiB more are needed, but {}. Use a smaller batch or image size.",
                                bytes / mebibyte + 1, cause));
}

class Cache {
 public:
  std::byte* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (std::byte* address = free_.take(bytes)) return address;
    grow(bytes);
    return free_.take(bytes);
  }

  void give(std::byte* address, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    free_.give(address, bytes);
  }

 private:
  /// Makes a free block of `bytes` from untouched address space, which extends the last block if that is free.
  void grow(int64_t bytes) {
    int64_t missing = bytes;
    if (const std::byte* last = free_.ending_at(untouched_); last != nullptr) missing -= untouched_ - last;
    const bool fits = missing <= end_ - untouched_;
    const int64_t wanted = fits ? missing : bytes;
    // Linux grants any amount and kills the process that touches it, so ask what is free, once in 64 MiB.
    if ((granted_ -= wanted) < 0) {
      const int64_t available = available_memory();
      if (wanted + 64 * mebibyte > available)
        out_of_memory(wanted, fmt::format("{} MiB are free", available / mebibyte));
      granted_ = 64 * mebibyte;
    }
    if (!fits) reserve(bytes);
    free_.give(untouched_, wanted);
    untouched_ += wanted;
  }

  void reserve(int64_t bytes) {
    for (int64_t spare = int64_t{64} << 30; spare >= mebibyte; spare /= 2) {
      if (std::byte* pages = detail::reserve_pages(bytes + spare)) {
        untouched_ = pages;
        end_ = pages + bytes + spare;
        return;
      }
    }
    out_of_memory(bytes, "the system refuses them (see ulimit -v)");
  }

  std::mutex mutex_;
  detail::FreeBlocks free_;
  std::byte* untouched_ = nullptr;
  std::byte* end_ = nullptr;
  int64_t granted_ = 0;
};

Cache& cache() {
  static auto* const instance = new Cache;  // never destroyed: static tensors may outlive it
  return *instance;
}

struct Counter {
  std::atomic<int64_t> bytes, peak;
};

Counter& counter(Device device) {
  static Counter cpu;
  static Counter meta;
  static Counter gpus[Device::most_gpus];
  return device.is_cuda() ? gpus[device.index()] : device == Device::cpu() ? cpu : meta;
}

}  // namespace

detail::Memory::Memory(int64_t bytes, Device device) : bytes_((bytes + 63) / 64 * 64), device_(device) {
  if (device == Device::cpu()) {
    address_ = bytes_ < smallest_cached ? operator new(bytes_, alignment) : cache().take(bytes_);
  } else if (device.is_cuda() && bytes_ > 0) {
    address_ = cuda::allocate(device, bytes_);
  }
  Counter& count = counter(device);
  const int64_t now = count.bytes += bytes_;
  for (int64_t peak = count.peak; peak < now && !count.peak.compare_exchange_weak(peak, now);) continue;
}

detail::Memory::Memory(int64_t bytes) : Memory(bytes, Device::cpu()) {}

detail::Memory::~Memory() {
  counter(device_).bytes -= bytes_;
  if (address_ == nullptr) return;
  if (device_.is_cuda()) {
    cuda::release(device_, address_, bytes_);
  } else if (bytes_ < smallest_cached) {
    operator delete(address_, alignment);
  } else {
    cache().give(static_cast<std::byte*>(address_), bytes_);
  }
}

void* detail::Memory::address() const { return address_; }

MemoryUse memory_use(Device device) { return {counter(device).bytes, counter(device).peak}; }
void reset_peak_memory(Device device) { counter(device).peak = counter(device).bytes.load(); }

}  // namespace spool

// Counts each device's bytes, and tells a memory budget of them.
#include <spool/core/memory/allocator.hpp>

#include <atomic>
#include <spool/core/backend/backend.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <utility>

namespace spool {
namespace {

struct Counter {
  std::atomic<int64_t> bytes, peak, budgeted;
};

Counter& counter(Device device) {
  static Counter cpu;
  static Counter meta;
  static Counter gpus[Device::most_gpus];
  return device.is_cuda() ? gpus[device.index()] : device == Device::cpu() ? cpu : meta;
}

thread_local bool outside_budgets = false;
thread_local std::vector<detail::MemoryGuard*>* guards = nullptr;  // null if there are none

void* allocate(int64_t bytes, Device device) { return seam::backend_of(device).allocate(device, bytes); }

void* allocate_guarded(int64_t bytes, Device device, bool budgeted) {
  for (size_t i = 0; budgeted && i < guards->size(); ++i) (*guards)[i]->make_room(device, bytes);
  while (true) {
    try {
      return allocate(bytes, device);
    } catch (const OutOfMemory&) {
      if (std::none_of(guards->begin(), guards->end(), [&](auto* guard) { return guard->give_up_one(device); })) throw;
    }
  }
}

}  // namespace

detail::Memory::Memory(int64_t bytes, Device device, Use use)
    : bytes_((bytes + 63) / 64 * 64), device_(device), budgeted_(use == Use::tensor && !outside_budgets) {
  address_ = guards == nullptr ? allocate(bytes_, device) : allocate_guarded(bytes_, device, budgeted_);
  Counter& count = counter(device);
  if (budgeted_) count.budgeted += bytes_;
  const int64_t now = count.bytes += bytes_;
  for (int64_t peak = count.peak; peak < now && !count.peak.compare_exchange_weak(peak, now);) continue;
}

detail::Memory::Memory(int64_t bytes) : Memory(bytes, Device::cpu(), Use::scratch) {}

detail::Memory::~Memory() {
  counter(device_).bytes -= bytes_;
  if (budgeted_) counter(device_).budgeted -= bytes_;
  if (address_ != nullptr) seam::backend_of(device_).release(device_, address_, bytes_);
}

void* detail::Memory::address() const { return address_; }

void detail::MemoryGuard::watch(bool on) {
  if (guards == nullptr && !on) return;
  if (guards == nullptr) guards = new std::vector<MemoryGuard*>;
  std::erase(*guards, this);
  if (on) guards->push_back(this);
  if (guards->empty()) delete std::exchange(guards, nullptr);
}

bool detail::MemoryGuard::any() { return guards != nullptr; }

int64_t detail::budgeted_bytes(Device device) { return counter(device).budgeted; }
void detail::leave_budgets() { outside_budgets = true; }

MemoryUse memory_use(Device device) { return {counter(device).bytes, counter(device).peak}; }
void reset_peak_memory(Device device) { counter(device).peak = counter(device).bytes.load(); }

void limit_cache(Device device, int64_t bytes) { seam::backend_of(device).limit_cache(device, bytes); }

}  // namespace spool

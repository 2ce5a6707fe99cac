// Hooks through which a memory budget hears of each new tensor, counts bytes and work, and spills values.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool::detail {

/// Once `watch` is called, it hears of this thread's allocations.
class MemoryGuard {
 public:
  MemoryGuard() = default;
  virtual ~MemoryGuard() { watch(false); }
  MemoryGuard(const MemoryGuard&) = delete;
  MemoryGuard& operator=(const MemoryGuard&) = delete;

  void watch(bool on);
  /// Whether any hears of this thread's allocations.
  static bool any();
  /// Before each new tensor. It may throw OutOfMemory.
  virtual void make_room(Device device, int64_t bytes) = 0;
  /// After the allocator has failed, as when its free bytes are not in one piece. Returns whether it freed any.
  virtual bool give_up_one(Device device) = 0;
};

/// The bytes of all tensors on a device. It leaves out kernels' scratch space and what loader threads made, so that it
/// is the same on `meta`, at any number of threads, and at any timing.
int64_t budgeted_bytes(Device device);
/// Keeps what this thread makes from now on out of that count.
void leave_budgets();

/// The arithmetic of the products that this thread has launched.
inline thread_local double flops_so_far = 0;

/// A tensor's numbers, away from their device.
class Spilled {
 public:
  virtual ~Spilled() = default;
  /// Allocates the tensor and starts to fill it, without waiting.
  virtual void prefetch() = 0;
  virtual bool prefetched() const = 0;
  /// The tensor. The copy here remains.
  virtual Tensor fetch() = 0;
};

class ScratchFile;

/// Pinned host memory for a GPU's tensors; for the CPU's, a file that has no name, and so cannot outlive the process.
class SpillSpace {
 public:
  /// With no folder, the CPU's tensors cannot spill. One that is in memory, or cannot be written, is an Error.
  explicit SpillSpace(const std::string& folder);

  /// Of going out and coming back, as a multiple of a pass over the tensor on its device. Infinite if it cannot.
  double relative_cost(Device device) const;
  /// Null if the host has no memory to spare for a GPU.
  std::unique_ptr<Spilled> put(const Tensor& tensor) const;

 private:
  std::shared_ptr<ScratchFile> file_;
};

}  // namespace spool::detail

// Private: a device as one table. Its kernels are in seam.hpp; this adds its memory, its copies and what it supports.
// Each entry's default suits a device that has nothing to do there.
#pragma once

#include <functional>
#include <memory>
#include <spool/core/backend/seam.hpp>
#include <spool/core/tensor.hpp>

namespace spool {
class Workers;
}

namespace spool::seam {

enum class Use { read, write };

struct Backend {
  /// Without them, tensors are only shapes.
  bool has_values = true;
  /// Whether its kernels take float16, beside float32 and bfloat16.
  bool has_float16 = true;
  bool (*supports)(Device, Precision) = [](Device, Precision) { return true; };

  /// Aligned to 64 bytes or more. A block may be released while work on it is queued: its next user queues behind that.
  void* (*allocate)(Device, int64_t bytes) = [](Device, int64_t) -> void* { return nullptr; };
  void (*release)(Device, void* address, int64_t bytes) = [](Device, void*, int64_t) {};
  int64_t (*available_memory)(Device) = [](Device) { return spool::available_memory(); };
  void (*limit_cache)(Device, int64_t bytes) = [](Device, int64_t) {};

  /// Comes before each kernel's use of a tensor, for a device that holds work back or keeps copies of weights.
  void (*announce)(Device, const void* tensor, Use) = [](Device, const void*, Use) {};
  /// Gives `call` the device's kernels. They may return before their work is done.
  void (*run)(Device, const std::function<void(const Kernels&)>& call) =
      [](Device, const std::function<void(const Kernels&)>&) {};
  void (*synchronize)(Device) = [](Device) {};

  // The rest is for a device with memory of its own, and null for the others.

  /// Returns once `from` has been read, without waiting for the device's work.
  void (*upload)(Device, const void* from, void* to, int64_t bytes) = nullptr;
  /// The same in two halves: any thread may call this at any time, and the result takes `to`. Empty if it cannot.
  std::function<void(void*)> (*prepare_upload)(Device, const void* from, int64_t bytes) = nullptr;
  /// Waits for the device's work.
  void (*download)(Device, const void* from, void* to, int64_t bytes) = nullptr;
  /// Queues a download of one number. The function that is returned waits for that alone.
  std::function<float()> (*download_later)(Device, const float* from) = nullptr;

  /// Queues a copy to the host, and returns that. Null if the host has too little to spare.
  std::shared_ptr<void> (*park)(Device, const void* from, int64_t bytes) = nullptr;
  /// Starts the copy back, beside the device's work. Work that is queued after a call of the result waits for it.
  std::function<void()> (*unpark)(Device, const void* parked, void* to, int64_t bytes) = nullptr;

  /// Starts to sum in place over the workers. Work that is queued after a call of the result waits for it.
  std::function<void()> (*sum_over)(const Workers&, Device, void* numbers, int64_t size, DType) = nullptr;

  /// The dtype in which its kernels take a tensor's floats.
  DType taken_as(DType dtype) const {
    return is_float(dtype) && (has_float16 || dtype != DType::float16) ? dtype : DType::float32;
  }
};

const Backend& backend_of(Device device);

/// In a build without CUDA, this throws an Error that says what to install.
const Backend& cuda_backend();

}  // namespace spool::seam

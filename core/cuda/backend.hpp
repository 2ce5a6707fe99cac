// Private: what the rest of core asks of the CUDA back end. In a build without CUDA, absent.cpp answers.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <spool/core/device.hpp>
#include <spool/core/seam.hpp>

namespace spool {
class Workers;
}

namespace spool::cuda {

/// Each GPU has one stream of work, which all threads share. While a Turn lives, this thread alone adds to it.
/// The first one starts the GPU, or throws an Error that says why it cannot be used.
class Turn {
 public:
  explicit Turn(Device device);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  Device outer_ = Device::cpu();
};

/// Its functions need a Turn, and return before the GPU has run them.
const seam::Kernels& kernels();

enum class Use { read, write };
/// Comes before each kernel's use of a tensor. The back end holds some work back, and keeps copies of weights; this is
/// how it learns that the work is due, or a copy out of date.
void announce(Device device, const void* tensor, Use use);

/// Aligned to 256 bytes. A block may be released while work on it is queued: its next user queues behind that.
void* allocate(Device device, int64_t bytes);
void release(Device device, void* address, int64_t bytes);
int64_t available_memory(Device device);
void set_limit(Device device, int64_t bytes);

/// Returns once `from` has been read, without waiting for the GPU's work.
void upload(Device device, const void* from, void* to, int64_t bytes);
/// The same in two halves: this reads `from` without a Turn, and the result takes `to`. Empty if it cannot.
std::function<void(void*)> prepare_upload(Device device, const void* from, int64_t bytes);
/// Waits for the GPU's work.
void download(Device device, const void* from, void* to, int64_t bytes);
/// Queues a download of one number. The function that is returned waits for that alone.
std::function<float()> download_later(Device device, const float* from);
void synchronize(Device device);

/// Queues a copy to pinned host memory, and returns that. Null if the host has too little to spare.
std::shared_ptr<void> park(Device device, const void* from, int64_t bytes);
/// Starts the copy back, beside the GPU's work. Work that is queued after a call of the result waits for it.
std::function<void()> unpark(Device device, const void* parked, void* to, int64_t bytes);

/// Starts to sum in place over the workers' GPUs. Work that is queued after a call of the result waits for it.
std::function<void()> sum_over(const Workers& workers, Device device, void* numbers, int64_t size, DType dtype);

}  // namespace spool::cuda

// The entries of a GPU's table, which core/backend/backend.hpp describes, and the lock under which its kernels run.
#pragma once

#include <mutex>
#include <spool/core/backend/backend.hpp>

namespace spool::cuda {

/// Each GPU has one stream of work, which all threads share. While a Lock lives, this thread alone adds to it.
/// The first one starts the GPU, or throws an Error that says why it cannot be used.
class Lock {
 public:
  explicit Lock(Device device);
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  Device outer_ = Device::cpu();
};

/// Its functions need a Lock, and return before the GPU has run them.
const seam::Kernels& kernels();

using seam::Use;
void announce(Device device, const void* tensor, Use use);
void synchronize(Device device);

/// Aligned to 256 bytes.
void* allocate(Device device, int64_t bytes);
void release(Device device, void* address, int64_t bytes);
int64_t available_memory(Device device);
void set_limit(Device device, int64_t bytes);

void upload(Device device, const void* from, void* to, int64_t bytes);
std::function<void(void*)> prepare_upload(Device device, const void* from, int64_t bytes);
void download(Device device, const void* from, void* to, int64_t bytes);
std::function<float()> download_later(Device device, const float* from);
std::shared_ptr<void> park(Device device, const void* from, int64_t bytes);
std::function<void()> unpark(Device device, const void* parked, void* to, int64_t bytes);
std::function<void()> sum_over(const Workers& workers, Device device, void* numbers, int64_t size, DType dtype);

}  // namespace spool::cuda

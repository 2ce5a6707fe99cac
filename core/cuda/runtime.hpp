// What the parts of the CUDA back end share: the GPU whose turn it is, its stream, and errors.
#pragma once

#include <cuda_runtime_api.h>

#include <spool/core/allocator.hpp>
#include <spool/core/cuda/backend.hpp>

namespace spool::cuda {

/// Throws std::runtime_error unless the call succeeded.
void check(cudaError_t status, const char* call);

/// A bad index that a kernel met and left out. It lies in host memory, and the next wait for the GPU, by any thread,
/// throws it.
struct Fault {
  enum class Kind { none, label, row } kind;
  int64_t value, limit;
};

struct Context {
  std::recursive_mutex mutex;
  cudaStream_t stream = nullptr;
  Fault* fault = nullptr;
};

Context& context_of(Device device);

/// These need a Turn.
Device device();
inline cudaStream_t stream() { return context_of(device()).stream; }
void throw_fault();

/// The one T of the GPU whose turn it is. It is never destroyed: static tensors may outlive it, and CUDA may not.
template <class T>
T& per_gpu() {
  static T* all[Device::most_gpus];
  T*& own = all[device().index()];
  if (own == nullptr) own = new T;
  return *own;
}

/// Uninitialised device memory from the cache. It may go as soon as the work that uses it is queued.
class Scratch : public detail::Memory {
 public:
  explicit Scratch(int64_t bytes) : Memory(bytes, device(), Use::scratch) {}
  template <class T = float>
  T* data() const {
    return static_cast<T*>(address());
  }
};

/// Lets `queue` add work to the stream `side`, which begins once the main stream's work so far is done. The main stream
/// waits for it from a call of the result on.
std::function<void()> beside(cudaStream_t side, const std::function<void()>& queue);

/// Memory from CUDA itself, after giving back what the cache has spare if need be. Throws OutOfMemory.
std::byte* reserve(int64_t bytes);

}  // namespace spool::cuda

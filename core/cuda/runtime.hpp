// What the parts of the CUDA back end share: the GPU that this thread has locked, its stream, and errors.
#pragma once

#include <cuda_runtime_api.h>

#include <spool/core/cuda/backend.hpp>
#include <spool/core/memory/allocator.hpp>

namespace spool::cuda {

/// Throws std::runtime_error unless the call succeeded.
void check(cudaError_t status, const char* call);

/// A bad index that a kernel met and left out. It lies in host memory, and the next wait for the GPU, by any thread,
/// throws it.
struct Fault {
  enum class Kind { none, label, row } kind;
  int64_t value, limit;
};

class Recording;

struct Context {
  std::recursive_mutex mutex;
  cudaStream_t stream = nullptr;  // where work goes: the main stream, except within `overlap`
  Fault* fault = nullptr;
  int64_t multiprocessors = 0, bytes = 0;
  Recording* recording = nullptr;  // of the step that a CudaGraph is running
};

Context& context_of(Device device);

/// These need a Lock.
Device device();
inline Context& context() { return context_of(device()); }
inline cudaStream_t stream() { return context().stream; }
void throw_fault();

/// A GPU's one T; the caller holds that GPU's mutex. It is never destroyed: static tensors may outlive it, and CUDA may
/// not.
template <class T>
T& per_gpu(Device gpu = device()) {
  static T* all[Device::most_gpus];
  T*& own = all[gpu.index()];
  if (own == nullptr) own = new T;
  return *own;
}

/// It goes with its last handle.
using Event = std::shared_ptr<CUevent_st>;
/// The point that a stream's work has reached.
Event mark(cudaStream_t stream);
bool has_happened(const Event& event);
/// What is queued in `stream` from now on waits for the event.
void queue_behind(const Event& event, cudaStream_t stream);
cudaStream_t new_stream();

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

}  // namespace spool::cuda

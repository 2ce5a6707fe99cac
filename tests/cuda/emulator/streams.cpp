// Streams, events, copies, and the answers about the device.
#include <atomic>
#include <cstring>
#include <deque>
#include <spool/tests/cuda/emulator/emulator.hpp>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  std::deque<std::function<void()>> pending;
  std::atomic<int64_t> queued = 0, done = 0;  // a watchdog asks from its own thread
};

/// A point in a stream.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t position = 0;

  bool happened() const { return stream == nullptr || stream->done >= position; }
  void reach() const {
    if (happened()) return;
    const spool::emulator::DeviceAccess access;
    for (; !happened(); ++stream->done) {
      stream->pending.front()();
      stream->pending.pop_front();
    }
  }
};

namespace spool::emulator {

Counts& counts() {
  static Counts all;
  return all;
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream == nullptr) catch_mistake("work went to the default stream");
  stream->pending.push_back(std::move(work));
  ++stream->queued;
}

}  // namespace spool::emulator

using namespace spool::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = *greatest = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CUevent_st end{stream, stream->queued};
  return cudaEventSynchronize(&end);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  enqueue(stream, [as_recorded = *event] { as_recorded.reach(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->queued};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return event->happened() ? cudaSuccess : cudaErrorNotReady; }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++counts().synchronizations;
  event->reach();
  return cudaSuccess;
}

/// Each piece of work takes a millisecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = static_cast<float>(end->position - start->position);
  return end->happened() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (is_device_memory(from) == (kind == cudaMemcpyHostToDevice) ||
      is_device_memory(to) == (kind == cudaMemcpyDeviceToHost))
    return cudaErrorInvalidValue;
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (!is_device_memory(to)) return cudaErrorInvalidValue;
  ++counts().launches;
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

/// SPOOL_EMULATOR_DRIVER, such as 11040, plays an old driver.
cudaError_t cudaDriverGetVersion(int* version) {
  const char* setting = std::getenv("SPOOL_EMULATOR_DRIVER");
  *version = setting != nullptr ? std::atoi(setting) : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  std::strcpy(properties->name, "emulator");
  properties->major = 9;
  properties->totalGlobalMem = capacity();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "the emulator refuses"; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

// Streams, events, graphs, copies, and the answers about the device.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <spool/tests/cuda/emulator/emulator.hpp>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
/// A captured stream's work, and that of the streams that it has forked, in the order of the host's calls.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::map<cudaStream_t, size_t> unjoined;  // how much work there was after each forked stream's latest
  cudaStream_t origin;
  std::vector<cudaStream_t> streams;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
  std::deque<std::function<void()>> pending;
  std::atomic<int64_t> queued = 0, done = 0;  // a watchdog asks from its own thread
  cudaGraph_t capture = nullptr;
};

/// A point in a stream, or in a graph.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t position = 0;
  cudaGraph_t capture = nullptr;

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
  if (cudaGraph_t graph = stream->capture) {
    graph->work.push_back(std::move(work));
    if (stream != graph->origin) graph->unjoined[stream] = graph->work.size();
    return;
  }
  stream->pending.push_back(std::move(work));
  ++stream->queued;
}

void enqueue_launch(cudaStream_t stream, std::function<void()> work) {
  ++counts().launches;
  if (!only_counting) enqueue(stream, std::move(work));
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
  CUevent_st end{stream, stream->queued, stream->capture};
  return cudaEventSynchronize(&end);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (stream->capture == nullptr && event->capture == nullptr) {
    enqueue(stream, [as_recorded = *event] { as_recorded.reach(); });
    return cudaSuccess;
  }
  if (stream->capture == nullptr) (stream->capture = event->capture)->streams.push_back(stream);
  if (stream->capture != event->capture) return cudaErrorStreamCaptureIsolation;
  auto& unjoined = stream->capture->unjoined;
  if (stream == stream->capture->origin && unjoined[event->stream] <= static_cast<size_t>(event->position))
    unjoined.erase(event->stream);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->capture != nullptr) return cudaErrorIllegalState;
  stream->capture = new CUgraph_st{{}, {}, stream, {stream}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->capture;
  for (cudaStream_t each : (*graph)->streams) each->capture = nullptr;
  return (*graph)->unjoined.empty() ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* program, cudaGraph_t graph, unsigned long long /*flags*/) {
  *program = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t program, cudaStream_t stream) {
  enqueue_launch(stream, [graph = program->graph] {
    for (const auto& work : graph->work) work();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t program) {
  delete program;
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
  *event = {stream, stream->capture != nullptr ? std::ssize(stream->capture->work) : stream->queued.load(),
            stream->capture};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return event->happened() ? cudaSuccess : cudaErrorNotReady; }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->capture != nullptr) return cudaErrorCapturedEvent;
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
  enqueue_launch(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

/// SPOOL_EMULATOR_DRIVER, such as 11040, plays an old driver.
cudaError_t cudaDriverGetVersion(int* version) {
  const char* setting = std::getenv("SPOOL_EMULATOR_DRIVER");
  *version = setting != nullptr ? std::atoi(setting) : CUDART_VERSION;
  return cudaSuccess;
}

/// Whatever the toolkit, this starts on every driver of CUDA 12, as CUDA 12's runtime does.
cudaError_t cudaGetDeviceCount(int* count) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver / 1000 < std::min(CUDART_VERSION / 1000, 12)) return cudaErrorInsufficientDriver;
  *count = 1;
  return cudaSuccess;
}

/// SPOOL_EMULATOR_CAPABILITY, such as 7, plays an older GPU.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  std::strcpy(properties->name, "emulator");
  const char* capability = std::getenv("SPOOL_EMULATOR_CAPABILITY");
  properties->major = capability != nullptr ? std::atoi(capability) : 9;
  properties->multiProcessorCount = 5;
  properties->totalGlobalMem = capacity();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* address, int length, int /*device*/) {
  std::strncpy(address, "0000:3B:00.0", length);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "the emulator refuses"; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

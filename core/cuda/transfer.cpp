// Copies between the host and a GPU.
//
// An upload goes from pinned memory to a staging buffer on a stream of its own, while the GPU still works on the
// previous step. It cannot go straight to its tensor, whose block that step may still be using. The last hop, in the
// main stream, is within the GPU and takes microseconds.
#include <cstring>
#include <deque>
#include <memory>
#include <spool/core/cuda/runtime.hpp>

namespace spool::cuda {
namespace {

constexpr int64_t largest_piece = 16 << 20;

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  return event;
}

void* new_pinned(int64_t bytes) {
  void* address = nullptr;
  check(cudaHostAlloc(&address, bytes, cudaHostAllocDefault), "cudaHostAlloc");
  return address;
}

bool has_happened(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status != cudaErrorNotReady) check(status, "the GPU's work");
  return status == cudaSuccess;
}

class Uploads {
 public:
  Uploads() { check(cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking), "cudaStreamCreate"); }

  void send(const void* from, void* to, int64_t bytes) {
    const Stage& stage = free_stage(bytes);
    std::memcpy(stage.pinned, from, bytes);
    check(cudaMemcpyAsync(stage.staged, stage.pinned, bytes, cudaMemcpyHostToDevice, side_), "an upload");
    check(cudaEventRecord(stage.arrived, side_), "cudaEventRecord");
    check(cudaStreamWaitEvent(stream(), stage.arrived, 0), "cudaStreamWaitEvent");
    check(cudaMemcpyAsync(to, stage.staged, bytes, cudaMemcpyDeviceToDevice, stream()), "an upload");
    check(cudaEventRecord(stage.used, stream()), "cudaEventRecord");
  }

 private:
  struct Stage {
    void *staged, *pinned;
    cudaEvent_t arrived, used;
  };

  /// The oldest of its size if the GPU is done with that, else a new one. A host that is 256 MiB, or 256 uploads of one
  /// size, ahead of the GPU waits.
  const Stage& free_stage(int64_t bytes) {
    int64_t size = 4096;
    while (size < bytes) size *= 4;
    std::deque<Stage>& ring = rings_[size];
    if (ring.empty() || !has_happened(ring.front().used)) {
      if (std::ssize(ring) < seam::min(256, 16 * largest_piece / size))
        return ring.emplace_back(Stage{reserve(size), new_pinned(size), new_event(), new_event()});
      check(cudaEventSynchronize(ring.front().used), "the GPU's work");
    }
    ring.push_back(ring.front());
    ring.pop_front();
    return ring.back();
  }

  cudaStream_t side_ = nullptr;
  std::map<int64_t, std::deque<Stage>> rings_;
};

/// Where one number arrives.
struct Mailbox {
  float* pinned = static_cast<float*>(new_pinned(sizeof(float)));
  cudaEvent_t arrived = new_event();
};

}  // namespace

void upload(Device device, const void* from, void* to, int64_t bytes) {
  const Turn turn(device);
  for (int64_t done = 0; done < bytes; done += largest_piece) {
    per_gpu<Uploads>().send(static_cast<const char*>(from) + done, static_cast<char*>(to) + done,
                            seam::min(largest_piece, bytes - done));
  }
}

void download(Device device, const void* from, void* to, int64_t bytes) {
  const Turn turn(device);
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "a download");
  cuda::synchronize(device);
}

std::function<float()> download_later(Device device, const float* from) {
  const Turn turn(device);
  auto& boxes = per_gpu<std::vector<std::shared_ptr<Mailbox>>>();
  auto unused = boxes.begin();
  while (unused != boxes.end() && unused->use_count() > 1) ++unused;
  const std::shared_ptr<Mailbox> box =
      unused != boxes.end() ? *unused : boxes.emplace_back(std::make_shared<Mailbox>());
  check(cudaMemcpyAsync(box->pinned, from, sizeof(float), cudaMemcpyDeviceToHost, stream()), "a download");
  check(cudaEventRecord(box->arrived, stream()), "cudaEventRecord");
  return [box, device] {
    const Turn later(device);
    check(cudaEventSynchronize(box->arrived), "the GPU's work");
    throw_fault();
    return *box->pinned;
  };
}

}  // namespace spool::cuda

// Copies between the host and a GPU.
//
// An upload goes from pinned memory to a staging buffer on a stream of its own, while the GPU still works on the
// previous step. It cannot go straight to its tensor, whose block that step may still be using. The last hop, in the
// main stream, is within the GPU and takes microseconds.
#include <cstring>
#include <deque>
#include <memory>
#include <spool/core/cuda/runtime.hpp>
#include <spool/core/error.hpp>
#include <spool/core/free_blocks.hpp>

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

  static Stage new_stage(int64_t size) {
    std::unique_ptr<void, decltype(&cudaFree)> staged(reserve(size), cudaFree);
    const Stage stage{staged.get(), new_pinned(size), new_event(), new_event()};
    static_cast<void>(staged.release());
    return stage;
  }

  /// The oldest of its size if the GPU is done with that, else a new one. A host that is 256 MiB, or 256 uploads of one
  /// size, ahead of the GPU waits.
  const Stage& free_stage(int64_t bytes) {
    int64_t size = 4096;
    while (size < bytes) size *= 4;
    std::deque<Stage>& ring = rings_[size];
    if (ring.empty() || !has_happened(ring.front().used)) {
      try {
        if (std::ssize(ring) < seam::min(256, 16 * largest_piece / size)) return ring.emplace_back(new_stage(size));
      } catch (const OutOfMemory&) {
        if (ring.empty()) throw;
      }
      check(cudaEventSynchronize(ring.front().used), "the GPU's work");
    }
    ring.push_back(ring.front());
    ring.pop_front();
    return ring.back();
  }

  cudaStream_t side_ = nullptr;
  std::map<int64_t, std::deque<Stage>> rings_;
};

/// Pinned memory for spilled tensors. It is slow to get, so it is kept.
struct Parking {
  detail::FreeBlocks free;
  cudaStream_t side = nullptr;

  Parking() { check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "cudaStreamCreate"); }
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

// The copy out is in the main stream: the block is wanted at once, so nothing could run beside it.
std::shared_ptr<void> park(Device device, const void* from, int64_t bytes) {
  const Turn turn(device);
  auto& parking = per_gpu<Parking>();
  const int64_t size = seam::round_up(bytes, 256);
  std::byte* block = parking.free.take(size);
  if (block == nullptr) {
    const int64_t segment = seam::max(size, largest_piece);  // with a gap after it, so that no block spans two
    if (4 * segment > spool::available_memory()) return nullptr;
    parking.free.give(static_cast<std::byte*>(new_pinned(segment + 256)), segment);
    block = parking.free.take(size);
  }
  std::shared_ptr<void> parked(block, [&parking, device, size](std::byte* address) {
    const std::lock_guard lock(context_of(device).mutex);
    parking.free.give(address, size);
  });
  check(cudaMemcpyAsync(block, from, bytes, cudaMemcpyDeviceToHost, stream()), "a download");
  return parked;
}

std::function<void()> unpark(Device device, const void* parked, void* to, int64_t bytes) {
  const Turn turn(device);
  cudaStream_t side = per_gpu<Parking>().side;
  return beside(side, [&] { check(cudaMemcpyAsync(to, parked, bytes, cudaMemcpyHostToDevice, side), "an upload"); });
}

std::function<void()> beside(cudaStream_t side, const std::function<void()>& queue) {
  const std::shared_ptr<CUevent_st> event(new_event(), cudaEventDestroy);
  check(cudaEventRecord(event.get(), stream()), "cudaEventRecord");
  check(cudaStreamWaitEvent(side, event.get(), 0), "cudaStreamWaitEvent");
  queue();
  check(cudaEventRecord(event.get(), side), "cudaEventRecord");
  return [event, gpu = device()] {
    const Turn later(gpu);
    check(cudaStreamWaitEvent(stream(), event.get(), 0), "cudaStreamWaitEvent");
  };
}

}  // namespace spool::cuda

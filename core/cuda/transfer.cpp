// Copies between the host and a GPU.
//
// An upload goes from pinned memory to a staging buffer on a stream of its own, while the GPU still works on the
// previous step. It cannot go straight to its tensor, whose block that step may still be using. The last hop, in the
// main stream, is within the GPU and takes microseconds.
#include <cstring>
#include <deque>
#include <spool/core/cuda/backlog.hpp>
#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/memory.hpp>
#include <spool/core/memory/free_blocks.hpp>

namespace spool::cuda {
namespace {

constexpr int64_t largest_piece = 16 << 20;

/// Pinned host memory. It is slow to get, so it is kept. Any thread may use this without a Lock.
class PinnedPool {
 public:
  struct Block {
    std::byte* address;
    int64_t size;
    Event read = {};  // the block is free again only once this has happened
  };

  /// Null if the host cannot spare it.
  std::shared_ptr<Block> take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (; !returning_.empty() && has_happened(returning_.front().read); returning_.pop_front())
      free_.give(returning_.front().address, returning_.front().size);
    const int64_t size = seam::round_up(bytes, 256);
    std::byte* address = free_.take(size);
    if (address == nullptr && grow(seam::max(size, largest_piece))) address = free_.take(size);
    if (address == nullptr) return nullptr;
    return {new Block{address, size}, [this](Block* block) { give(std::unique_ptr<Block>(block)); }};
  }

 private:
  /// By a segment with a gap after it, so that no block spans two.
  bool grow(int64_t bytes) {
    void* segment = nullptr;
    if (4 * bytes > spool::available_memory()) return false;
    if (cudaHostAlloc(&segment, bytes + 256, cudaHostAllocDefault) != cudaSuccess) {
      cudaGetLastError();
      return false;
    }
    free_.give(static_cast<std::byte*>(segment), bytes);
    return true;
  }

  void give(std::unique_ptr<Block> block) {
    const std::lock_guard lock(mutex_);
    block->read ? returning_.push_back(*block) : free_.give(block->address, block->size);
  }

  std::mutex mutex_;
  detail::FreeBlocks free_;
  std::deque<Block> returning_;
};

using Pinned = std::shared_ptr<PinnedPool::Block>;

/// A copy of the bytes, or null.
Pinned pin(Device device, const void* from, int64_t bytes) {
  static auto* const pools = new PinnedPool[Device::most_gpus];
  Pinned pinned = pools[device.index()].take(bytes);
  if (pinned) std::memcpy(pinned->address, from, bytes);
  return pinned;
}

class Uploads {
 public:
  void send(PinnedPool::Block& from, void* to, int64_t bytes) {
    refuse_capture("it copies a tensor from the host");
    Stage& stage = free_stage(bytes);
    check(cudaMemcpyAsync(stage.address, from.address, bytes, cudaMemcpyHostToDevice, side_), "an upload");
    queue_behind(from.read = mark(side_), stream());
    check(cudaMemcpyAsync(to, stage.address, bytes, cudaMemcpyDeviceToDevice, stream()), "an upload");
    stage.read = mark(stream());
  }

 private:
  struct Stage {
    void* address;
    Event read;
  };

  /// The oldest of its size if the GPU is done with that, else a new one. A host that is 256 MiB, or 256 uploads of one
  /// size, ahead of the GPU waits.
  Stage& free_stage(int64_t bytes) {
    int64_t size = 4096;
    while (size < bytes) size *= 4;
    std::deque<Stage>& ring = rings_[size];
    if (ring.empty() || !has_happened(ring.front().read)) {
      try {
        if (std::ssize(ring) < seam::min(256, 16 * largest_piece / size))
          return ring.emplace_back(Stage{reserve(size), mark(side_)});
      } catch (const OutOfMemory&) {
        if (ring.empty()) throw;
      }
      check(cudaEventSynchronize(ring.front().read.get()), "the GPU's work");
    }
    ring.push_back(ring.front());
    ring.pop_front();
    return ring.back();
  }

  cudaStream_t side_ = new_stream();
  std::map<int64_t, std::deque<Stage>> rings_;
};

/// For what comes from the GPU. The main stream orders all uses of these blocks, so they need no events.
struct Downloads {
  PinnedPool pinned;
  cudaStream_t side = new_stream();  // for the way back
};

/// Queues a copy to pinned memory. Null if the host has too little to spare.
Pinned queue_download(const void* from, int64_t bytes) {
  refuse_capture("it copies a tensor to the host");
  catch_up();
  Pinned block = per_gpu<Downloads>().pinned.take(bytes);
  if (block) check(cudaMemcpyAsync(block->address, from, bytes, cudaMemcpyDeviceToHost, stream()), "a download");
  return block;
}

}  // namespace

void upload(Device device, const void* from, void* to, int64_t bytes) {
  const Lock gpu_lock(device);
  for (int64_t done = 0; done < bytes; done += largest_piece) {
    const int64_t size = seam::min(largest_piece, bytes - done);
    const Pinned piece = pin(device, static_cast<const char*>(from) + done, size);
    if (!piece) throw OutOfMemory("out of memory: the host cannot pin 16 MiB more, for a copy to the GPU.");
    per_gpu<Uploads>().send(*piece, static_cast<char*>(to) + done, size);
  }
}

std::function<void(void*)> prepare_upload(Device device, const void* from, int64_t bytes) {
  if (cudaSetDevice(device.index()) != cudaSuccess) return {};  // `upload` will say why
  std::vector<Pinned> pieces;
  for (int64_t done = 0; done < bytes; done += largest_piece) {
    pieces.push_back(pin(device, static_cast<const char*>(from) + done, seam::min(largest_piece, bytes - done)));
    if (!pieces.back()) return {};
  }
  return [pieces = std::move(pieces), device, bytes](void* to) {
    const Lock gpu_lock(device);
    for (int64_t done = 0; done < bytes; done += largest_piece) {
      per_gpu<Uploads>().send(*pieces[done / largest_piece], static_cast<char*>(to) + done,
                              seam::min(largest_piece, bytes - done));
    }
  };
}

void download(Device device, const void* from, void* to, int64_t bytes) {
  const Lock gpu_lock(device);
  refuse_capture("it copies a tensor to the host");
  catch_up();
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream()), "a download");
  cuda::synchronize(device);
}

std::function<float()> download_later(Device device, const float* from) {
  const Lock gpu_lock(device);
  const Pinned box = queue_download(from, sizeof(float));
  if (!box) {
    float value = 0;
    download(device, from, &value, sizeof value);
    return [value] { return value; };
  }
  return [box, arrived = mark(stream()), device] {
    const Lock later(device);
    check(cudaEventSynchronize(arrived.get()), "the GPU's work");
    throw_fault();
    return *reinterpret_cast<const float*>(box->address);
  };
}

// The copy out is in the main stream: the block is wanted at once, so nothing could run beside it.
std::shared_ptr<void> park(Device device, const void* from, int64_t bytes) {
  const Lock gpu_lock(device);
  const Pinned block = queue_download(from, bytes);
  return block ? std::shared_ptr<void>(block, block->address) : nullptr;
}

std::function<void()> unpark(Device device, const void* parked, void* to, int64_t bytes) {
  const Lock gpu_lock(device);
  cudaStream_t side = per_gpu<Downloads>().side;
  return beside(side, [&] { check(cudaMemcpyAsync(to, parked, bytes, cudaMemcpyHostToDevice, side), "an upload"); });
}

}  // namespace spool::cuda

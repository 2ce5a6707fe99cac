// The caching allocator of a GPU. All work on a block is in one stream, so a block that is released can be handed out
// again at once, and a training loop asks CUDA for nothing after its first steps.
#include <cstdlib>
#include <spool/core/cuda/runtime.hpp>
#include <spool/core/error.hpp>
#include <spool/core/free_blocks.hpp>
#include <string_view>

namespace spool::cuda {
namespace {

constexpr int64_t mebibyte = 1 << 20, alignment = 256;

struct Pool {
  detail::FreeBlocks free;
  std::map<std::byte*, int64_t> segments;
};

Pool& pool_of(Device device) {
  static auto* const all = new Pool[Device::most_gpus];
  return all[device.index()];
}

/// With SPOOL_CUDA_CACHE=0 each tensor is an allocation of its own, so that a memory checker sees its bounds.
bool caching() {
  static const char* const setting = std::getenv("SPOOL_CUDA_CACHE");
  return setting == nullptr || std::string_view(setting) != "0";
}

int64_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<int64_t>(free);
}

bool granted(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return false;
  }
  check(status, "cudaMalloc");
  return true;
}

[[noreturn]] void exhausted(int64_t bytes) {
  throw OutOfMemory(detail::text("out of memory on ", device(), ": ", seam::divide_up(bytes, mebibyte),
                                 " MiB more are needed, but ", free_bytes() / mebibyte,
                                 " MiB are free, and tensors hold ", memory_use(device()).bytes / mebibyte,
                                 " MiB. Use a smaller batch or a memory budget."));
}

void free_spare_segments(Pool& pool) {
  check(cudaStreamSynchronize(stream()), "the GPU's work");
  for (auto segment = pool.segments.begin(); segment != pool.segments.end();) {
    const bool spare = pool.free.take_exactly(segment->first, segment->second);
    if (spare) check(cudaFree(segment->first), "cudaFree");
    segment = spare ? pool.segments.erase(segment) : std::next(segment);
  }
}

}  // namespace

std::byte* reserve(int64_t bytes) {
  void* address = nullptr;
  if (!granted(cudaMalloc(&address, bytes))) {
    free_spare_segments(pool_of(device()));
    if (!granted(cudaMalloc(&address, bytes))) exhausted(bytes);
  }
  return static_cast<std::byte*>(address);
}

void* allocate(Device device, int64_t bytes) {
  if (!caching()) {
    const Turn turn(device);
    void* address = nullptr;
    if (!granted(cudaMallocAsync(&address, bytes, stream()))) exhausted(bytes);
    return address;
  }
  const std::lock_guard lock(context_of(device).mutex);
  Pool& pool = pool_of(device);
  bytes = seam::round_up(bytes, alignment);
  if (std::byte* block = pool.free.take(bytes)) return block;
  const Turn turn(device);
  // A segment's end stays unused, so that no block is merged across two.
  const int64_t size = seam::round_up(seam::max(bytes + alignment, 16 * mebibyte), 2 * mebibyte);
  std::byte* segment = reserve(size);
  pool.free.give(segment, pool.segments[segment] = size - alignment);
  return pool.free.take(bytes);
}

void release(Device device, void* address, int64_t bytes) {
  const std::lock_guard lock(context_of(device).mutex);
  if (caching()) return pool_of(device).free.give(static_cast<std::byte*>(address), seam::round_up(bytes, alignment));
  cudaFreeAsync(address, context_of(device).stream);  // it fails only as the program ends
}

int64_t available_memory(Device device) {
  const Turn turn(device);
  return free_bytes() + pool_of(device).free.bytes();
}

}  // namespace spool::cuda

// The caching allocator of a GPU. All work on a block is in one stream, so a block that is released can be handed out
// again at once, and a training loop asks CUDA for nothing after its first steps.
#include <spool/core/cuda/memory.hpp>

#include <cstdlib>
#include <spool/core/cuda/backlog.hpp>
#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/weights.hpp>
#include <spool/core/error.hpp>
#include <spool/core/memory/free_blocks.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <string_view>
#include <utility>

namespace spool::cuda {
namespace {

constexpr int64_t mebibyte = 1 << 20, alignment = 256;

struct Pool {
  detail::FreeBlocks free;
  std::map<std::byte*, int64_t> segments;
  bool limited = false;

  /// Its end stays unused, so that no block is merged across two.
  void add_segment(int64_t bytes) {
    std::byte* segment = reserve(bytes);
    free.give(segment, segments[segment] = bytes - alignment);
  }
};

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
  const auto& pool = per_gpu<Pool>();
  throw OutOfMemory(detail::text(
      "out of memory on ", device(), ": ", seam::divide_up(bytes, mebibyte), " MiB more are needed, but ",
      (pool.limited ? pool.free.bytes() : free_bytes()) / mebibyte, " MiB are free",
      pool.limited ? " within the limit, in pieces" : "", ", and tensors hold ", memory_use(device()).bytes / mebibyte,
      " MiB. Use a smaller batch or a ", pool.limited ? "larger " : "", "memory budget."));
}

void* take_block(Device device, int64_t bytes) {
  if (!caching()) {
    const Lock gpu_lock(device);
    void* address = nullptr;
    if (!granted(cudaMallocAsync(&address, bytes, stream()))) exhausted(bytes);
    return address;
  }
  auto& pool = per_gpu<Pool>(device);
  bytes = seam::round_up(bytes, alignment);
  if (std::byte* block = pool.free.take(bytes)) return block;
  const Lock gpu_lock(device);
  try {
    if (pool.limited) exhausted(bytes);
    pool.add_segment(seam::round_up(seam::max(bytes + alignment, 16 * mebibyte), 2 * mebibyte));
  } catch (const OutOfMemory&) {
    catch_up();  // which frees what the backlog has held back
    if (std::byte* block = pool.free.take(bytes)) return block;
    throw;
  }
  return pool.free.take(bytes);
}

}  // namespace

void free_spare_segments() {
  auto& pool = per_gpu<Pool>();
  if (pool.limited || is_capturing()) return;  // a captured step uses blocks that seem free
  catch_up();
  check(cudaStreamSynchronize(stream()), "the GPU's work");
  for (auto segment = pool.segments.begin(); segment != pool.segments.end();) {
    const bool spare = pool.free.take_exactly(segment->first, segment->second);
    if (spare) check(cudaFree(segment->first), "cudaFree");
    segment = spare ? pool.segments.erase(segment) : std::next(segment);
  }
}

std::byte* reserve(int64_t bytes) {
  void* address = nullptr;
  // The libraries' handles, and kernels that load at their first launch, take memory that the cache does not see.
  if (free_bytes() < bytes + 256 * mebibyte) free_spare_segments();
  if (!granted(cudaMalloc(&address, bytes))) {
    free_spare_segments();  // another process may have taken what was free
    if (!granted(cudaMalloc(&address, bytes))) exhausted(bytes);
  }
  return static_cast<std::byte*>(address);
}

void* allocate(Device device, int64_t bytes) {
  const std::lock_guard lock(context_of(device).mutex);
  void* block = take_block(device, bytes);
  if (Recording* recording = context_of(device).recording) {
    if (!caching()) recording->note_obstacle("SPOOL_CUDA_CACHE is 0");
    if (per_gpu<Pool>(device).limited || detail::MemoryGuard::any()) recording->note_obstacle("it has a memory budget");
    recording->note_allocation(block);
  }
  return block;
}

// One segment, since freeing spare ones to stay within the limit would make every step wait.
void set_limit(Device device, int64_t bytes) {
  const Lock gpu_lock(device);
  if (!caching()) return;
  auto& pool = per_gpu<Pool>();
  pool.limited = false;
  free_spare_segments();
  for (const auto& [address, size] : pool.segments) bytes -= size + alignment;
  if (bytes >= 2 * mebibyte) pool.add_segment(bytes / (2 * mebibyte) * 2 * mebibyte);
  pool.limited = true;
}

void release(Device device, void* address, int64_t bytes) {
  const std::lock_guard lock(context_of(device).mutex);
  per_gpu<KeptWeights>(device).forget(address);
  note_release_for_graphs(device, address);
  if (!keep_for_backlog(device, address, bytes)) recycle(device, address, bytes);
}

void recycle(Device device, void* address, int64_t bytes) {
  if (caching())
    return per_gpu<Pool>(device).free.give(static_cast<std::byte*>(address), seam::round_up(bytes, alignment));
  // These fail only as the program ends.
  if (cudaSetDevice(device.index()) == cudaSuccess) cudaFreeAsync(address, context_of(device).stream);
}

std::shared_ptr<void> hold_free_blocks() {
  return {nullptr, [held = std::exchange(per_gpu<Pool>().free, {}), gpu = device()](void*) {
            const std::lock_guard lock(context_of(gpu).mutex);
            for (const auto& [address, bytes] : held.all()) per_gpu<Pool>(gpu).free.give(address, bytes);
          }};
}

int64_t available_memory(Device device) {
  const Lock gpu_lock(device);
  catch_up();
  return (per_gpu<Pool>(device).limited ? 0 : free_bytes()) + per_gpu<Pool>(device).free.bytes();
}

}  // namespace spool::cuda

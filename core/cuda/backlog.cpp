#include <spool/core/cuda/backlog.hpp>

#include <algorithm>
#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/memory.hpp>
#include <spool/core/cuda/weights.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <unordered_set>
#include <utility>

namespace spool::cuda {
namespace {

using Addresses = std::unordered_set<const void*>;

struct Backlog {
  std::vector<void (*)()> launches;
  Addresses no_reading, no_writing, in_jobs;

  cudaStream_t second_stream = nullptr;
  bool overlapping = false;  // within `overlap`
  Event overlap_done;
  Addresses in_overlap;

  std::vector<std::pair<void*, int64_t>> released;

  bool needs(const void* block) const { return in_jobs.contains(block) || in_overlap.contains(block); }

  void recycle_released() {
    for (const auto& [address, bytes] : std::exchange(released, {})) {
      needs(address) ? static_cast<void>(released.emplace_back(address, bytes)) : recycle(device(), address, bytes);
    }
  }

  void join_overlap() {
    if (!overlap_done) return;
    queue_behind(std::exchange(overlap_done, {}), stream());
    in_overlap.clear();
    recycle_released();
  }
};

}  // namespace

void announce(Device device, const void* tensor, Use use) {
  if (tensor == nullptr) return;
  const std::lock_guard lock(context_of(device).mutex);
  auto& backlog = per_gpu<Backlog>(device);
  if ((use == Use::read ? backlog.no_reading : backlog.no_writing).contains(tensor)) {
    const Lock gpu_lock(device);
    catch_up();
  } else if (use == Use::write && backlog.in_overlap.contains(tensor)) {
    const Lock gpu_lock(device);
    backlog.join_overlap();
  }
  if (use == Use::write) per_gpu<KeptWeights>(device).note_change(tensor);
  if (Recording* recording = context_of(device).recording) recording->note_use(tensor);
}

void postpone(void (*launch)(), const Claim& claim) {
  auto& backlog = per_gpu<Backlog>();
  if (std::count(backlog.launches.begin(), backlog.launches.end(), launch) == 0) backlog.launches.push_back(launch);
  for (const Blocks& blocks : {claim.reads, claim.writes}) backlog.no_writing.insert(blocks);
  for (const Blocks& blocks : {claim.writes, claim.flags}) backlog.no_reading.insert(blocks);
  for (const Blocks& blocks : {claim.reads, claim.writes, claim.flags}) backlog.in_jobs.insert(blocks);
}

void overlap(Blocks reads, const std::function<void()>& queue) {
  auto& backlog = per_gpu<Backlog>();
  if (detail::MemoryGuard::any()) return queue();  // a memory budget needs its blocks back at once
  backlog.join_overlap();                          // one at a time, which bounds the memory that is held back
  if (backlog.second_stream == nullptr) backlog.second_stream = new_stream();
  queue_behind(mark(stream()), backlog.second_stream);
  backlog.in_overlap.insert(reads);
  const auto leave = [&, main = std::exchange(context().stream, backlog.second_stream)] {
    context().stream = main;
    backlog.overlapping = false;
    backlog.overlap_done = mark(backlog.second_stream);
  };
  backlog.overlapping = true;
  try {
    queue();
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void catch_up() {
  auto& backlog = per_gpu<Backlog>();
  if (backlog.overlapping) return;  // the main stream is out of reach, and `overlap` has checked its claims
  backlog.join_overlap();
  for (Addresses* claimed : {&backlog.no_reading, &backlog.no_writing, &backlog.in_jobs}) claimed->clear();
  for (const auto launch : std::exchange(backlog.launches, {})) launch();
  backlog.recycle_released();
}

bool keep_for_backlog(Device device, void* address, int64_t bytes) {
  auto& backlog = per_gpu<Backlog>(device);
  if (backlog.overlapping) backlog.in_overlap.insert(address);
  if (backlog.needs(address)) backlog.released.emplace_back(address, bytes);
  return backlog.needs(address);
}

void synchronize(Device device) {
  const Lock gpu_lock(device);
  refuse_capture("it waits for the GPU");
  catch_up();
  check(cudaStreamSynchronize(stream()), "the GPU's work");
  throw_fault();
}

}  // namespace spool::cuda

// What the rest of the back end asks of a GPU's allocator, beyond `allocate` and `release`. All but `recycle` need a
// Lock.
#pragma once

#include <spool/core/cuda/runtime.hpp>

namespace spool::cuda {

/// Memory from CUDA itself, after giving back what the cache has spare if need be. Throws OutOfMemory.
std::byte* reserve(int64_t bytes);

/// Gives CUDA the segments in which no block is in use. It waits for the GPU.
void free_spare_segments();

/// The second half of `release`: the block goes back to the cache.
void recycle(Device device, void* address, int64_t bytes);

/// Takes all free blocks out of the cache, until the result goes.
std::shared_ptr<void> hold_free_blocks();

}  // namespace spool::cuda

// Private: the CPU's caching allocator. Fresh pages cost a fault each, so large blocks are cut from long stretches of
// address space. A training loop touches no new page after its first steps. Only under a limit do pages go back to the
// system.
#pragma once

#include <cstdint>

namespace spool::cpu {

/// Aligned to 64 bytes. Throws OutOfMemory rather than take more than is free.
void* allocate(int64_t bytes);
void release(void* address, int64_t bytes);
void limit_cache(int64_t bytes);

}  // namespace spool::cpu

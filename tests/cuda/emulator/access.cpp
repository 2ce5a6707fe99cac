// Checks each load and store of the kernels. They are compiled as for a kernel's address sanitizer, which calls the
// functions below.
//
// The back end's cache cuts blocks side by side from one allocation, where no guard page can part them. So the linker
// sends its `allocate` and `release` through here, which adds a gap after each block and marks it, in stream order.
#include <sys/mman.h>

#include <cstring>
#include <spool/core/cuda/runtime.hpp>
#include <spool/tests/cuda/emulator/emulator.hpp>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char __executable_start, _end;  // between them lie shared memory, the threads' stacks and constants

namespace spool::emulator {
namespace {

constexpr int64_t gap_bytes = 256, grain = 64;

char* const first = arena();
/// For each `grain` bytes of the arena, whether they are in a gap.
char* const in_gap = static_cast<char*>(
    mmap(nullptr, arena_bytes / grain, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

[[gnu::always_inline]] inline void check_access(const char* address, size_t bytes) {
  if (!in_kernel || (&__executable_start <= address && address < &_end)) return;
  const uintptr_t last = reinterpret_cast<uintptr_t>(address) + bytes - 1 - reinterpret_cast<uintptr_t>(first);
  if (last >= arena_bytes) catch_mistake("a kernel touched the host's memory");
  if (in_gap[last / grain] != 0) catch_mistake("a kernel went beyond its block of the cache");
}

}  // namespace

void* real_allocate(Device device, int64_t bytes) asm("__real__ZN5spool4cuda8allocateENS_6DeviceEl");
void* allocate(Device device, int64_t bytes) asm("__wrap__ZN5spool4cuda8allocateENS_6DeviceEl");
void real_release(Device device, void* block, int64_t bytes) asm("__real__ZN5spool4cuda7releaseENS_6DeviceEPvl");
void release(Device device, void* block, int64_t bytes) asm("__wrap__ZN5spool4cuda7releaseENS_6DeviceEPvl");

void* allocate(Device device, int64_t bytes) {
  const cuda::Lock gpu_lock(device);
  void* block = real_allocate(device, bytes + gap_bytes);
  enqueue(cuda::stream(), [marks = in_gap + (static_cast<char*>(block) - first) / grain, bytes] {
    std::memset(marks, 0, bytes / grain);
    std::memset(marks + bytes / grain, 1, gap_bytes / grain);
  });
  return block;
}

void release(Device device, void* block, int64_t bytes) { real_release(device, block, bytes + gap_bytes); }

}  // namespace spool::emulator

#define SPOOL_CHECKS(size)                                                                                \
  void __asan_load##size##_noabort(const char* address) { spool::emulator::check_access(address, size); } \
  void __asan_store##size##_noabort(const char* address) { spool::emulator::check_access(address, size); }

extern "C" {
SPOOL_CHECKS(1)
SPOOL_CHECKS(2)
SPOOL_CHECKS(4)
SPOOL_CHECKS(8)
SPOOL_CHECKS(16)
void __asan_loadN_noabort(const char* address, size_t bytes) { spool::emulator::check_access(address, bytes); }
void __asan_storeN_noabort(const char* address, size_t bytes) { spool::emulator::check_access(address, bytes); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char* /*file*/) {}
void __asan_after_dynamic_init() {}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

// Device memory. Each allocation has pages of its own between two that can never be touched. It ends as near to the
// second as its alignment allows, and the bytes around it must keep their pattern.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <spool/tests/cuda/emulator/emulator.hpp>
#include <utility>

namespace spool::emulator {
namespace {

const size_t page = sysconf(_SC_PAGESIZE);
constexpr char not_a_number = -1;  // in every float type

struct Allocation {
  char *pages, *pages_end, *first, *last;

  void allow(int access) const { mprotect(pages, pages_end - pages, access); }
  void check_guards() const {
    const auto intact = [](char byte) { return byte == not_a_number; };
    if (!std::all_of(std::max(pages, first - 256), first, intact) || !std::all_of(last, pages_end, intact))
      catch_mistake("a write went out of bounds");
  }
};

std::map<const void*, Allocation>& allocations() {
  static auto* const all = new std::map<const void*, Allocation>;
  return *all;
}

int64_t taken = 0;
int open_accesses = 0;

void explain_fault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  catch_mistake(open_accesses > 0                  ? "the GPU went out of bounds"
                : is_device_memory(fault->si_addr) ? "the host touched device memory"
                                                   : "the host went out of bounds");
}

void unmap(const void* address) {
  const DeviceAccess access;
  const Allocation gone = allocations().extract(address).mapped();
  gone.check_guards();
  madvise(gone.pages, gone.pages_end - gone.pages, MADV_DONTNEED);
  gone.allow(PROT_NONE);
}

/// Fresh pages of the arena, after one that stays closed.
char* take_pages(size_t size) {
  static std::atomic<size_t> used = 0;
  const size_t start = used.fetch_add(size + page) + page;
  if (start + size + page > arena_bytes) catch_mistake("its addresses are used up");
  return arena() + start;
}

}  // namespace

char* arena() {
  static void* const all = mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return static_cast<char*>(all);
}

void catch_mistake(const std::string& what) {
  in_kernel = false;
  std::fprintf(stderr, "emulator: %s\n", what.c_str());
  _exit(70);
}

int64_t& capacity() {
  static const char* const setting = std::getenv("SPOOL_EMULATOR_MIB");
  static int64_t bytes = (setting != nullptr ? std::atoll(setting) : 8192) << 20;
  return bytes;
}

bool is_device_memory(const void* address) {
  const auto after = allocations().upper_bound(address);
  return after != allocations().begin() && address < std::prev(after)->second.last;
}

DeviceAccess::DeviceAccess() {
  if (open_accesses++ > 0) return;
  for (const auto& [address, allocation] : allocations()) allocation.allow(PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
  for (auto each = allocations().begin(); open_accesses == 1 && each != allocations().end(); ++each) {
    each->second.check_guards();
    each->second.allow(PROT_NONE);
  }
  --open_accesses;
}

}  // namespace spool::emulator

using namespace spool::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (std::exchange(refuse_next_allocation, false) || taken + static_cast<int64_t>(bytes) > capacity())
    return cudaErrorMemoryAllocation;
  struct sigaction action {};
  action.sa_sigaction = explain_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  const size_t aligned = (bytes + 255) / 256 * 256, size = (bytes + page - 1) / page * page;
  char* pages = take_pages(size);
  const Allocation allocation{pages, pages + size, pages + size - aligned, pages + size - aligned + bytes};
  allocation.allow(PROT_READ | PROT_WRITE);
  std::memset(pages, not_a_number, size);
  allocation.allow(PROT_NONE);
  allocations()[*address = allocation.first] = allocation;
  taken += static_cast<int64_t>(bytes);
  ++counts().allocations;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(address, bytes);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  if (!allocations().contains(address)) catch_mistake("what was freed is no allocation");
  taken -= allocations()[address].last - allocations()[address].first;
  enqueue(stream, [=] { unmap(address); });
  return cudaSuccess;
}

/// A real one would wait for the GPU first. This one leaves that to the caller.
cudaError_t cudaFree(void* address) {
  if (!allocations().contains(address)) catch_mistake("what was freed is no allocation");
  taken -= allocations()[address].last - allocations()[address].first;
  unmap(address);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  if (refuse_pinning) return cudaErrorMemoryAllocation;
  const size_t size = (bytes + page - 1) / page * page;
  *address = take_pages(size);
  mprotect(*address, size, PROT_READ | PROT_WRITE);
  std::memset(*address, not_a_number, bytes);
  ++counts().allocations;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = capacity();
  *free = std::max<int64_t>(capacity() - taken, 0);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

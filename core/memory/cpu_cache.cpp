#include <spool/core/memory/cpu_cache.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <spool/core/backend/system.hpp>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <spool/core/memory/free_blocks.hpp>

#ifndef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
#endif

namespace spool {
namespace {

constexpr int64_t mebibyte = 1 << 20;
constexpr std::align_val_t alignment{64};

// Smaller blocks come from the C++ allocator. So do all under the address sanitizer, which then sees overruns.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr int64_t smallest_cached = int64_t{1} << 30;
#else
constexpr int64_t smallest_cached = 32 << 10;
#endif

[[noreturn]] void out_of_memory(int64_t bytes, const std::string& cause) {
  throw OutOfMemory(
      fmt::format("out of memory: {} MiB more are needed, but {}. Use a smaller batch or a memory budget.",
                  bytes / mebibyte + 1, cause));
}

class Cache {
 public:
  std::byte* take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    std::byte* address = free_.take(bytes);
    if (address == nullptr) address = reserve(bytes);
    const int64_t first = page_of(address), last = page_of(address + bytes - 1);
    const int64_t fresh =
        (last - first + 1 - std::distance(touched_.lower_bound(first), touched_.upper_bound(last))) * page;
    if (fresh == 0) return address;
    const int64_t wanted = fresh - return_pages(limit_ - fresh);
    // Linux grants any amount and kills the process that touches it, so ask what is free, once in 64 MiB.
    if ((granted_ -= wanted) < 0) {
      const int64_t available = available_memory();
      if (wanted + 64 * mebibyte > available) {
        free_.give(address, bytes);
        out_of_memory(wanted, fmt::format("{} MiB are free", available / mebibyte));
      }
      granted_ = 64 * mebibyte;
    }
    for (int64_t number = first; number <= last; ++number) touched_.insert(number);
    return address;
  }

  void give(std::byte* address, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    free_.give(address, bytes);
  }

  void set_limit(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    return_pages(limit_ = bytes);
  }

 private:
  static constexpr int64_t page = 2 * mebibyte;  // a huge one

  static int64_t page_of(const std::byte* address) { return reinterpret_cast<intptr_t>(address) / page; }

  /// From a new stretch. The rest of it is the largest free block, so it is the last to be cut.
  std::byte* reserve(int64_t bytes) {
    const int64_t most = std::clamp(detail::address_space_for_tensors() - bytes, mebibyte, int64_t{64} << 30);
    for (int64_t spare = most / mebibyte * mebibyte; spare >= mebibyte; spare /= 2) {
      if (std::byte* pages = detail::reserve_pages(bytes + spare)) {
        free_.give(pages + bytes, spare);
        return pages;
      }
    }
    out_of_memory(bytes, "the system refuses them (see ulimit -v)");
  }

  /// Gives back free pages until the touched ones are at most `most` bytes, if it can. Returns how many bytes it gave.
  int64_t return_pages(int64_t most) {
    const int64_t before = std::ssize(touched_);
    for (auto block = free_.all().rbegin(); block != free_.all().rend() && std::ssize(touched_) * page > most;
         ++block) {
      const auto [address, bytes] = *block;
      const auto first = touched_.lower_bound(page_of(address + page - 1));
      auto last = first;
      for (int64_t left = std::ssize(touched_);
           last != touched_.end() && *last < page_of(address + bytes) && left * page > most; --left)
        ++last;
      if (first == last) continue;
      detail::discard_pages(address + (*first * page - reinterpret_cast<intptr_t>(address)),
                            (*std::prev(last) + 1 - *first) * page);
      touched_.erase(first, last);
    }
    return (before - std::ssize(touched_)) * page;
  }

  std::mutex mutex_;
  detail::FreeBlocks free_;
  std::set<int64_t> touched_;  // the numbers of the pages that may be resident
  int64_t limit_ = INT64_MAX, granted_ = 0;
};

Cache& cache() {
  static auto* const instance = new Cache;  // never destroyed: static tensors may outlive it
  return *instance;
}

}  // namespace

void* cpu::allocate(int64_t bytes) {
  return bytes < smallest_cached ? operator new(bytes, alignment) : cache().take(bytes);
}

void cpu::release(void* address, int64_t bytes) {
  bytes < smallest_cached ? operator delete(address, alignment) : cache().give(static_cast<std::byte*>(address), bytes);
}

void cpu::limit_cache(int64_t bytes) { cache().set_limit(bytes); }

}  // namespace spool

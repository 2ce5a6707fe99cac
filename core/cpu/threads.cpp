#include <spool/core/cpu/threads.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <spool/core/system.hpp>
#include <utility>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace spool {
namespace {

thread_local bool sharing_work = false;

std::atomic<int>& chosen_threads() {
  static std::atomic<int> count = detail::usable_cores();
  return count;
}

/// Denormals are slow on some processors. The caller's floating-point mode comes back afterwards.
class FlushDenormals {
 public:
  FlushDenormals() { set(saved_ | flush); }
  ~FlushDenormals() { set(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t flush = 0x8040;
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr uint64_t flush = 1 << 24;
  static uint64_t get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif
  uint64_t saved_ = get();
};

}  // namespace

int thread_count() { return chosen_threads(); }

void set_thread_count(int count) {
  detail::require(1 <= count && count <= 1024, "set_thread_count", "the count must be from 1 to 1,024, not ", count,
                  ".");
  chosen_threads() = count;
}

int cpu::workers() { return sharing_work ? 1 : thread_count(); }

void cpu::run_tasks(int64_t count, int threads, void (*task)(const void*, int64_t, int), const void* context) {
  if (count <= 1 || threads == 1) {
    const FlushDenormals flush;
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
    return;
  }
  std::atomic<int64_t> next_index = 0;
  std::atomic<int> next_worker = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  // The team always has its full size: OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(thread_count())
  {
    const FlushDenormals flush;
    const int worker = next_worker++;
    sharing_work = true;
    try {
      // Runs of neighbouring tasks keep a thread's memory accesses in order; they shrink towards the end.
      for (int64_t first = next_index; worker < threads && first < count;) {
        const int64_t last = first + std::max<int64_t>((count - first) / (int64_t{4} * threads), 1);
        if (!next_index.compare_exchange_weak(first, last)) continue;
        for (; first < last; ++first) task(context, first, worker);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    sharing_work = false;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace spool

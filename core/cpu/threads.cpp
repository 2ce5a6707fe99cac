// The compute threads. A loop ends when its tasks are done, not when every thread has shown up, as at OpenMP's
// barrier. So a thread that the system has set aside, for a loader thread or another program, holds nobody up.
#include <spool/core/cpu/threads.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <exception>
#include <mutex>
#include <spool/core/backend/system.hpp>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <thread>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace spool {
namespace {

thread_local bool sharing_work = false;
thread_local cpu::LoopNotes* loop_notes = nullptr;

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

/// Makes the kernels' streaming stores visible to other threads, which C++'s atomics do not.
void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

/// The tasks that a thread begins with. It gets the same part of each loop, and so finds its data in its own cache.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

/// One parallel loop.
struct Job {
  int64_t count;
  int threads;
  void (*task)(const void*, int64_t, int);
  const void* context;
  Share* shares = nullptr;
  std::atomic<bool> failed = false;
  std::exception_ptr failure = nullptr;

  void work(int thread) noexcept {
    const FlushDenormals flush;
    sharing_work = true;
    try {
      // After its own share, a thread helps with the others. Runs of neighbouring tasks shrink towards the end.
      for (int other = 0; thread < threads && other < threads; ++other) {
        Share& share = shares[(thread + other) % threads];
        for (int64_t first = share.next; first < share.end;) {
          const int64_t last = first + std::max<int64_t>((share.end - first) / 4, 1);
          if (!share.next.compare_exchange_weak(first, last)) continue;
          for (; first < last; ++first) task(context, first, thread);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    sharing_work = false;
    finish_streaming();
  }
};

/// Waits for a condition on atomics: awake for a moment, since the next loop is rarely far, then asleep.
class Signal {
 public:
  template <class Condition>
  void wait(const Condition& holds) {
    const auto bedtime = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (!holds()) {
      if (std::chrono::steady_clock::now() < bedtime) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, holds);
      --sleepers_;
      return;
    }
  }

  void notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

/// The helpers of one calling thread, started as they are needed.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    stopping_ = true;
    offered_.notify();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(Job& job) {
    for (int thread = static_cast<int>(helpers_.size()) + 1; thread < job.threads; ++thread) {
      helpers_.emplace_back([this, thread] { help(thread); });
    }
    if (std::ssize(shares_) < job.threads) shares_ = std::vector<Share>(job.threads);
    for (int thread = 0; thread < job.threads; ++thread) {
      shares_[thread].next.store(job.count * thread / job.threads, std::memory_order_relaxed);
      shares_[thread].end = job.count * (thread + 1) / job.threads;
    }
    job.shares = shares_.data();
    job_ = &job;
    ++offers_;
    offered_.notify();
    job.work(0);
    job_ = nullptr;
    left_.wait([&] { return visitors_ == 0; });
  }

 private:
  void help(int thread) {
    for (uint64_t seen = 0; !stopping_;) {
      offered_.wait([&] { return offers_ != seen || stopping_; });
      seen = offers_;
      ++visitors_;  // before looking, so that the job cannot end in between
      if (Job* job = job_) job->work(thread);
      if (--visitors_ == 0) left_.notify();
    }
  }

  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> offers_ = 0;
  std::atomic<int> visitors_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal offered_, left_;
  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
};

/// The time in the tasks themselves counts, so that the longest loop is found even with more threads than cores.
void run_noted(int64_t count, int threads, void (*task)(const void*, int64_t, int), const void* context) {
  std::atomic<int64_t> nanoseconds = 0;
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  };
  const int64_t sampled = std::min<int64_t>(count, 4), every = count / sampled;  // that clock is slow
  const std::function<void(int64_t, int)> timed = [&](int64_t index, int thread) {
    if (index % every != 0 || index / every >= sampled) return task(context, index, thread);
    const int64_t start = now();
    task(context, index, thread);
    nanoseconds += now() - start;
  };
  cpu::LoopNotes* notes = std::exchange(loop_notes, nullptr);  // the loops inside this one do not count
  const auto call = [](const void* function, int64_t index, int thread) {
    (*static_cast<decltype(timed)*>(function))(index, thread);
  };
  cpu::run_tasks(count, threads, call, &timed);
  const double seconds = 1e-9 * static_cast<double>(nanoseconds * count) / static_cast<double>(sampled);
  if (seconds > notes->seconds) *notes = {count, seconds, notes->flops};
  loop_notes = notes;
}

}  // namespace

int thread_count() { return chosen_threads(); }

void set_thread_count(int count) {
  detail::require(1 <= count && count <= 1024, "set_thread_count", "the count must be from 1 to 1,024, not ", count,
                  ".");
  chosen_threads() = count;
}

int cpu::usable_threads() { return sharing_work ? 1 : thread_count(); }

void cpu::run_taking_notes(LoopNotes& notes, const std::function<void()>& kernel) {
  const std::unique_ptr<LoopNotes, void (*)(LoopNotes*)> scope(loop_notes = &notes,
                                                               [](LoopNotes*) { loop_notes = nullptr; });
  kernel();
}

void cpu::note_flops(double flops) {
  if (loop_notes != nullptr) loop_notes->flops = flops;
}

void cpu::run_tasks(int64_t count, int threads, void (*task)(const void*, int64_t, int), const void* context) {
  if (count > 1 && loop_notes != nullptr) return run_noted(count, threads, task, context);
  if (count <= 1 || threads == 1) {
    const FlushDenormals flush;
    for (int64_t index = 0; index < count; ++index) task(context, index, 0);
    if (!sharing_work) finish_streaming();
    return;
  }
  thread_local ThreadPool pool;
  Job job{count, static_cast<int>(std::min<int64_t>(threads, count)), task, context};
  pool.run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace spool

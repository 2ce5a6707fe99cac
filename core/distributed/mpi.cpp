// MPI moves data only while it is called, so one thread makes all the calls, in the order in which they were asked for.
// It polls gently while the program computes, and hard while the program waits. It also answers the question
// "how far are you?", which a worker asks of all after a timeout, so that the one that hangs can be named.
#include <spool/core/distributed/mpi.hpp>

#include <mpi.h>

#include <Eigen/Core>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <numeric>
#include <spool/core/backend/launch.hpp>
#include <spool/core/wording.hpp>
#include <thread>
#include <utility>

namespace spool::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int64_t largest_message = 8 << 20;
constexpr int question_tag = 1, answer_tag = 2;

struct Abandoned {};

class Courier {
 public:
  int rank = 0, count = 1;
  std::vector<std::string> hosts;

  explicit Courier(double timeout_seconds) : timeout_(timeout_seconds), thread_([this] { serve(); }) {}

  /// The result waits for `work`.
  std::function<void()> post(std::function<void()> work) {
    std::packaged_task<void()> job(
        [work = std::move(work)]() mutable { std::exchange(work, {})(); });  // lets go of its tensors first
    const std::shared_future<void> done = job.get_future();
    change([&] {
      jobs_.push_back(std::move(job));
      ++posted_;
    });
    return [this, done] {
      change([&] { awaited_ = true; });
      done.wait();
      awaited_ = false;
      done.get();
    };
  }

  /// In a job: calls `start` with a request, and sees it through.
  template <class Start>
  void complete(const Start& start) {
    MPI_Request request = MPI_REQUEST_NULL;
    start(&request);
    const Clock::time_point began = Clock::now();
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
      if (stopping_) throw Abandoned();
      if (awaited_ && Clock::now() - began < 1s) {
        std::this_thread::yield();
        continue;
      }
      rest(1ms, [&, before = awaited_.load()] { return awaited_ && !before; });
      if (Clock::now() - began > timeout_) give_up();
    }
  }

  void watch(Watched work) {
    change([&] { std::tie(watched_, watched_since_) = std::pair(std::move(work), Clock::now()); });
  }

  /// Ends the thread, whatever it waits for. With a status, it ends the job.
  void stop(int abort_status = 0) {
    change([&] {
      abort_status_ = abort_status;
      stopping_ = true;
    });
    thread_.join();
  }

  bool joined = false;

 private:
  template <class Change>
  void change(const Change& apply) {
    const std::lock_guard lock(mutex_);
    apply();
    changed_.notify_one();
  }

  template <class Condition>
  void rest(Clock::duration most, const Condition& wake) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, most, [&] { return stopping_ || wake(); })) return;
    const std::function<std::string()> failure = watched_.failure;
    lock.unlock();
    if (const std::string cause = failure ? failure() : ""; !cause.empty())
      end_job(detail::text("on ", hosts.at(rank), ": ", cause));
    for (int from = 0; joined && (from = sender_of(question_tag)) >= 0;) {
      MPI_Recv(nullptr, 0, MPI_BYTE, from, question_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      send(from, answer_tag);
    }
  }

  void serve() {
    while (!stopping_) {
      rest(100ms, [&] { return !jobs_.empty(); });
      std::unique_lock lock(mutex_);
      if (jobs_.empty() && watched_.finished && Clock::now() - watched_since_ > timeout_ &&
          !std::exchange(watched_.finished, {})())
        time_out("NCCL on " + hosts.at(rank) + "; NCCL_DEBUG=INFO and nvidia-smi tell more");
      if (jobs_.empty()) continue;
      std::packaged_task<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      ++finished_;
    }
    if (abort_status_ != 0) MPI_Abort(MPI_COMM_WORLD, abort_status_);
  }

  /// -1 if no such message has come.
  static int sender_of(int tag) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status);
    return found != 0 ? status.MPI_SOURCE : -1;
  }

  void send(int to, int tag) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(&answers_.emplace_back(posted_), tag == answer_tag ? 1 : 0, MPI_INT64_T, to, tag, MPI_COMM_WORLD,
              &request);
    MPI_Request_free(&request);
  }

  [[noreturn]] void give_up() {
    std::vector<int64_t> reached(count);  // the jobs that each has been given
    for (int other = 0; other < count; ++other) send(other, question_tag);
    for (const auto end = Clock::now() + 2s; Clock::now() < end; rest(1ms, [] { return false; })) {
      if (const int from = sender_of(answer_tag); from >= 0)
        MPI_Recv(&reached[from], 1, MPI_INT64_T, from, answer_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    std::string late;
    for (int other = 0; other < std::ssize(hosts); ++other) {
      if (reached[other] <= finished_)
        late += detail::text(late.empty() ? "" : ", ", "worker ", other, " on ", hosts[other]);
    }
    time_out(late.empty() ? "the network" : late);
  }

  [[noreturn]] void time_out(const std::string& awaited) const {
    end_job(detail::text("has waited ", timeout_.count(), " s for ", awaited, ". If that is no fault, raise ",
                         wording::option("worker_timeout"), "."));
  }

  [[noreturn]] void end_job(const std::string& why) const {
    const std::string message = detail::text("spool: worker ", rank, " ", why, "\n");
    static_cast<void>(std::fputs(message.c_str(), stderr));
    MPI_Abort(MPI_COMM_WORLD, 1);
    std::_Exit(1);
  }

  std::chrono::duration<double> timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::atomic<int64_t> posted_ = 0;
  int64_t finished_ = 0;
  std::deque<int64_t> answers_;  // MPI reads them later
  std::atomic<bool> awaited_ = false, stopping_ = false;
  Watched watched_;
  Clock::time_point watched_since_;
  int abort_status_ = 0;
  std::thread thread_;
};

Courier* courier = nullptr;  // never destroyed: MPI cannot start twice

/// Each worker adds up one part of everyone's numbers, in the order of the ranks, and sends it to all. That moves as
/// few bytes as a ring, and unlike MPI's own sum, its bits do not depend on where the workers are.
template <class Number>
void sum_piece(Number* numbers, int size) {
  const int count = courier->count, rank = courier->rank, bytes = sizeof(Number);
  const auto start_of = [&](int64_t worker) { return static_cast<int>(size * worker / count); };
  const int own = start_of(rank + 1) - start_of(rank);
  std::vector<int> sizes;
  std::vector<int> starts;
  std::vector<int> inbox_starts;
  for (int worker = 0; worker < count; ++worker) {
    starts.push_back(start_of(worker) * bytes);
    sizes.push_back(start_of(worker + 1) * bytes - starts.back());
    inbox_starts.push_back(worker * own * bytes);
  }
  const std::vector<int> inbox_sizes(count, own * bytes);
  static std::vector<Number> inbox;
  inbox.resize(std::max<size_t>(inbox.size(), own * count + 1));
  courier->complete([&](MPI_Request* request) {
    MPI_Ialltoallv(numbers, sizes.data(), starts.data(), MPI_BYTE, inbox.data(), inbox_sizes.data(),
                   inbox_starts.data(), MPI_BYTE, MPI_COMM_WORLD, request);
  });
  for (int first = 0; first < own; first += 1024) {
    float totals[1024] = {};
    const int length = std::min(1024, own - first);
    for (int worker = 0; worker < count; ++worker) {
      for (int i = 0; i < length; ++i) totals[i] += static_cast<float>(inbox[worker * own + first + i]);
    }
    std::transform(totals, totals + length, numbers + start_of(rank) + first,
                   [](float total) { return Number(total); });
  }
  courier->complete([&](MPI_Request* request) {
    MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, numbers, sizes.data(), starts.data(), MPI_BYTE, MPI_COMM_WORLD, request);
  });
}

template <class Number>
void sum_all(const Tensor& x) {
  constexpr int64_t piece = largest_message / sizeof(Number);
  for (int64_t first = 0; first < x.size(); first += piece)
    sum_piece(static_cast<Number*>(KernelAccess::address(x)) + first,
              static_cast<int>(std::min(piece, x.size() - first)));
}

void barrier() {
  courier->complete([](MPI_Request* request) { MPI_Ibarrier(MPI_COMM_WORLD, request); });
}

}  // namespace

std::string version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};
}

std::pair<int, int> join(double timeout_seconds) {
  int started = 0;
  MPI_Initialized(&started);
  detail::require(started == 0, "Workers", "MPI has been started before. A process has one Workers, which starts it.");
  courier = new Courier(timeout_seconds);
  courier->post([] {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &courier->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &courier->count);
    courier->joined = true;
  })();
  return {courier->rank, courier->count};
}

void name_hosts(const std::vector<std::string>& hosts) {
  courier->post([&] { courier->hosts = hosts; })();
}

void leave(bool together) {
  if (together) {
    courier->post([] {
      barrier();  // which, unlike the next call, has a timeout
      courier->watch({});
      MPI_Finalize();
      courier->joined = false;
    })();
  }
  courier->stop();
}

void abort(int status) { courier->stop(status); }

std::vector<std::string> gather(const std::string& own) {
  std::vector<std::string> all;
  courier->post([&] {
    std::vector<int64_t> lengths(courier->count, std::ssize(own));
    courier->complete([&](MPI_Request* request) {
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, lengths.data(), 1, MPI_INT64_T, MPI_COMM_WORLD, request);
    });
    const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
    detail::require(total <= INT32_MAX, "gather", "the workers' texts may have 2 GiB together.");
    const std::vector<int> sizes(lengths.begin(), lengths.end());
    std::vector<int> starts(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
    std::string joined(total, '\0');
    courier->complete([&](MPI_Request* request) {
      MPI_Iallgatherv(own.data(), sizes[courier->rank], MPI_BYTE, joined.data(), sizes.data(), starts.data(), MPI_BYTE,
                      MPI_COMM_WORLD, request);
    });
    for (size_t worker = 0; worker < sizes.size(); ++worker)
      all.push_back(joined.substr(starts[worker], sizes[worker]));
  })();
  return all;
}

void broadcast(void* data, int64_t bytes) {
  courier->post([&] {
    for (int64_t first = 0; first < bytes; first += largest_message) {
      courier->complete([&](MPI_Request* request) {
        MPI_Ibcast(static_cast<char*>(data) + first, static_cast<int>(std::min(largest_message, bytes - first)),
                   MPI_BYTE, 0, MPI_COMM_WORLD, request);
      });
    }
  })();
}

std::function<void()> sum(const Tensor& x) {
  return courier->post([x] { x.dtype() == DType::float32 ? sum_all<float>(x) : sum_all<Eigen::bfloat16>(x); });
}

void expect_others() { courier->post(barrier); }
void watch(Watched work) { courier->watch(std::move(work)); }

}  // namespace spool::mpi

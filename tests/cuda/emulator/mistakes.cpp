// Proves the emulator: a small CUDA program gives the right sum, and each mistake that is put into it is caught.
#include <spool/tests/cuda/emulator/language.hpp>

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>
#include <spool/core/backend/launch.hpp>
#include <spool/core/cuda/backend.hpp>

namespace {

enum class Mistake {
  none,
  no_barrier,
  partial_barrier,
  no_event_wait,
  write_just_beyond,
  write_far_beyond,
  host_read,
  host_memory,
  unwritten
};

struct Arguments {
  const float* numbers;
  float* sum;
  Mistake mistake;
};

/// The sum of 64 numbers.
void add_up(const Arguments& given) {
  __shared__ float shared[64];
  shared[threadIdx.x] = given.numbers[threadIdx.x];
  if (given.mistake == Mistake::partial_barrier && threadIdx.x == 9) return;
  if (given.mistake != Mistake::no_barrier) __syncthreads();
  if (threadIdx.x != 7) return;
  *given.sum = std::accumulate(shared, shared + 64, given.mistake == Mistake::unwritten ? *given.sum : 0);
  if (given.mistake == Mistake::write_just_beyond) given.sum[1] = 0;
  if (given.mistake == Mistake::write_far_beyond) given.sum[100] = 0;
}

float program(Mistake mistake) {
  cudaStream_t copies = nullptr;
  cudaStream_t work = nullptr;
  cudaEvent_t arrived = nullptr;
  cudaStreamCreateWithFlags(&copies, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&work, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&arrived, cudaEventDisableTiming);
  float host[64];
  std::iota(host, host + 64, 1);
  float* numbers = nullptr;
  float* sum = nullptr;
  cudaMalloc(&numbers, sizeof host);
  cudaMalloc(&sum, sizeof(float));

  cudaMemcpyAsync(numbers, host, sizeof host, cudaMemcpyHostToDevice, copies);
  cudaEventRecord(arrived, copies);
  if (mistake != Mistake::no_event_wait) cudaStreamWaitEvent(work, arrived, 0);
  const cudaLaunchConfig_t config{1, 64, 0, work, nullptr, 0};
  const Arguments arguments{mistake == Mistake::host_memory ? host : numbers, sum, mistake};
  cudaLaunchKernelEx(&config, add_up, arguments);
  float result = 0;
  cudaMemcpyAsync(&result, sum, sizeof result, cudaMemcpyDeviceToHost, work);
  cudaStreamSynchronize(work);
  return mistake == Mistake::host_read ? *sum : result;
}

/// Fills the first of two neighbouring tensors from the back end's cache, and some numbers more.
bool fill_neighbour(int64_t more) {
  using namespace spool;
  const DeviceScope here(Device::cuda());
  const Tensor first = Tensor::empty({64}), second = Tensor::zeros({64});
  const cuda::Lock gpu_lock(Device::cuda());
  cuda::kernels().fill(static_cast<float*>(KernelAccess::address(first)), 64 + more, 1);
  return first.to_vector() == std::vector<float>(64, 1);
}

/// What is printed by a process of its own that checks a result.
std::string outcome_of(const std::function<bool()>& is_right) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    std::fputs(is_right() ? "right\n" : "wrong\n", stderr);
    _exit(0);
  }
  close(ends[1]);
  waitpid(child, nullptr, 0);
  char text[200] = {};
  CHECK(read(ends[0], text, sizeof text - 1) > 0);
  close(ends[0]);
  return text;
}

std::string outcome(Mistake mistake) {
  return outcome_of([=] { return program(mistake) == 2080; });
}

}  // namespace

TEST_CASE("the emulator runs a correct program") { CHECK(outcome(Mistake::none) == "right\n"); }

TEST_CASE("the emulator catches a missing barrier, and one that a thread misses") {
  CHECK(outcome(Mistake::no_barrier) == "wrong\n");
  CHECK(outcome(Mistake::partial_barrier) == "emulator: only some threads of a block reached a barrier\n");
}

TEST_CASE("the emulator catches a missing wait for an event") { CHECK(outcome(Mistake::no_event_wait) == "wrong\n"); }

TEST_CASE("the emulator catches writes out of bounds") {
  CHECK(outcome(Mistake::write_just_beyond) == "emulator: a write went out of bounds\n");
  CHECK(outcome(Mistake::write_far_beyond) == "emulator: the GPU went out of bounds\n");
}

TEST_CASE("the emulator catches a host read of device memory") {
  CHECK(outcome(Mistake::host_read) == "emulator: the host touched device memory\n");
}

TEST_CASE("the emulator catches a read of what was never written") { CHECK(outcome(Mistake::unwritten) == "wrong\n"); }

TEST_CASE("the emulator catches a kernel that reads the host's memory") {
  CHECK(outcome(Mistake::host_memory) == "emulator: a kernel touched the host's memory\n");
}

TEST_CASE("the emulator catches a kernel that overruns into the next block of the cache") {
  CHECK(outcome_of([] { return fill_neighbour(0); }) == "right\n");
  CHECK(outcome_of([] { return fill_neighbour(1); }) == "emulator: a kernel went beyond its block of the cache\n");
}

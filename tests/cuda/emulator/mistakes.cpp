// Proves the emulator: a small CUDA program gives the right sum, and each mistake that is put into it is caught.
#include <spool/tests/cuda/emulator/language.hpp>

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

namespace {

enum class Mistake {
  none,
  no_barrier,
  partial_barrier,
  no_event_wait,
  write_just_beyond,
  write_far_beyond,
  host_read,
  unwritten
};

struct Arguments {
  const float* numbers;
  float* sum;
  Mistake mistake;
};

/// The sum of 64 numbers.
void add_up(Arguments given) {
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
  const Arguments arguments{numbers, sum, mistake};
  cudaLaunchKernelEx(&config, add_up, arguments);
  float result = 0;
  cudaMemcpyAsync(&result, sum, sizeof result, cudaMemcpyDeviceToHost, work);
  cudaStreamSynchronize(work);
  return mistake == Mistake::host_read ? *sum : result;
}

/// What the program prints in a process of its own.
std::string outcome(Mistake mistake) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    std::fputs(program(mistake) == 2080 ? "right\n" : "wrong\n", stderr);
    _exit(0);
  }
  close(ends[1]);
  waitpid(child, nullptr, 0);
  char text[200] = {};
  CHECK(read(ends[0], text, sizeof text - 1) > 0);
  close(ends[0]);
  return text;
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

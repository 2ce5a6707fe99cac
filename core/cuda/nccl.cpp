// Sums over the workers' GPUs. NCCL has a stream of its own, so that backward goes on meanwhile.
#include <future>
#include <spool/core/cuda/capture.hpp>
#include <spool/core/cuda/libraries.hpp>
#include <spool/core/distributed/mpi.hpp>
#include <spool/core/workers.hpp>
#include <thread>

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace spool::cuda {
namespace {

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  throw std::runtime_error(detail::text(call, " failed: ", SPOOL_FUNCTION(ncclGetErrorString)(status),
                                        ". Each worker needs a GPU of its own; NCCL_DEBUG=WARN tells more."));
}

struct Ring {
  ncclComm_t communicator = nullptr;
  cudaStream_t side = nullptr;

  void join(const Workers& workers) {
    ncclUniqueId id{};
    if (workers.rank() == 0) check_nccl(SPOOL_FUNCTION(ncclGetUniqueId)(&id), "ncclGetUniqueId");
    workers.gather({id.internal, sizeof id.internal})[0].copy(id.internal, sizeof id.internal);
    int least = 0;
    int greatest = 0;  // NCCL's few blocks must not queue behind a whole convolution, since other GPUs wait for them
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
    check(cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, greatest), "cudaStreamCreate");
    mpi::watch({.finished = [] { return false; }});  // until the first sum is queued
    check_nccl(SPOOL_FUNCTION(ncclCommInitRank)(&communicator, workers.count(), id, workers.rank()),
               "ncclCommInitRank");
  }
};

/// A fault of the network comes to light only here, since the kernels that wait for it never end. Aborting stops them,
/// and tells the other workers.
std::string failure_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = SPOOL_FUNCTION(ncclCommGetAsyncError)(communicator, &state);
  if (asked == ncclSuccess && (state == ncclSuccess || state == ncclInProgress)) return "";
  std::string cause =
      detail::text("NCCL failed: ", SPOOL_FUNCTION(ncclGetErrorString)(asked != ncclSuccess ? asked : state), " (",
                   SPOOL_FUNCTION(ncclGetLastError)(communicator), "). NCCL_DEBUG=WARN tells more.");
  std::packaged_task<void()> abort([communicator] { SPOOL_FUNCTION(ncclCommAbort)(communicator); });
  const std::future<void> aborted = abort.get_future();
  std::thread(std::move(abort)).detach();
  aborted.wait_for(std::chrono::seconds(3));  // it may hang too
  return cause;
}

}  // namespace

std::function<void()> sum_over(const Workers& workers, Device device, void* numbers, int64_t size, DType dtype) {
  const Lock gpu_lock(device);
  refuse_capture("it sums over several workers");
  announce(device, numbers, Use::write);
  Ring& ring = per_gpu<Ring>();
  if (ring.communicator == nullptr) ring.join(workers);
  return beside(ring.side, [&] {
    check_nccl(
        SPOOL_FUNCTION(ncclAllReduce)(numbers, numbers, size, dtype == DType::float32 ? ncclFloat32 : ncclBfloat16,
                                      ncclSum, ring.communicator, ring.side),
        "ncclAllReduce");
    const auto finished = [summed = mark(ring.side), device] {
      return cudaSetDevice(device.index()) == cudaSuccess && cudaEventQuery(summed.get()) == cudaSuccess;
    };
    mpi::watch({finished, [communicator = ring.communicator] { return failure_of(communicator); }});
    mpi::expect_others();  // this names a worker that never comes
  });
}

}  // namespace spool::cuda
#else
std::function<void()> spool::cuda::sum_over(const Workers&, Device, void*, int64_t, DType) {
  throw Error(
      "this spool was built without NCCL. Install it, or set NCCL_ROOT; then delete the build folder, and build "
      "again.");
}
#endif

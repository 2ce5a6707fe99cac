// Finds GPUs, starts them, and locks them.
#include <spool/core/cuda/runtime.hpp>

#include <spool/core/cuda/libraries.hpp>
#include <spool/core/error.hpp>
#include <utility>

namespace spool::cuda {
namespace {

thread_local Device locked_gpu = Device::cpu();

std::string version_text(int version) { return detail::text(version / 1000, ".", version % 1000 / 10); }

struct Census {
  int driver = 0, count = 0;
  bool present = false;
  std::string problem;
};

Census take_census() {
  Census found;
  cudaDriverGetVersion(&found.driver);  // 0 without a driver
  const cudaError_t status = cudaGetDeviceCount(&found.count);
  if (status != cudaSuccess) found.count = 0;
  if (found.driver == 0 || status == cudaErrorStubLibrary) {
    found.problem = "no NVIDIA driver is installed.";
  } else if (status == cudaErrorNoDevice || (status == cudaSuccess && found.count == 0)) {
    found.problem = "the driver finds no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES.";
  } else {
    found.present = true;
    // CUDA 12.1 and later start on the driver of 12.0 (R525), which cannot take the long kernel arguments of jobs.hpp.
    if (status == cudaErrorInsufficientDriver || found.driver < std::min(CUDART_VERSION, 12010)) {
      found.problem = detail::text("the driver is for CUDA ", version_text(found.driver), ", but spool was built with ",
                                   version_text(CUDART_VERSION), ". Update the driver, or build with its toolkit.");
    } else if (status != cudaSuccess) {
      found.problem = detail::text("CUDA does not start: ", cudaGetErrorString(status), ".");
    }
  }
  return found;
}

const Census& census() {
  static const Census taken = take_census();
  return taken;
}

void start(Device gpu, Context& context) {
  const auto refuse = [&](const auto&... why) { throw Error(detail::text("cannot use ", gpu, ": ", why...)); };
  if (!census().problem.empty()) refuse(census().problem);
  if (gpu.index() >= census().count) refuse("the GPUs here are numbered from 0 to ", census().count - 1, ".");
  if (const cudaError_t status = cudaSetDevice(gpu.index()); status != cudaSuccess)
    refuse(cudaGetErrorString(status), ".");
  void* fault = nullptr;  // with unified addressing, kernels reach it by the same address
  check(cudaHostAlloc(&fault, sizeof(Fault), cudaHostAllocMapped), "cudaHostAlloc");
  context.fault = new (fault) Fault{};
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu.index()), "cudaGetDeviceProperties");
  context.multiprocessors = properties.multiProcessorCount;
  context.bytes = static_cast<int64_t>(properties.totalGlobalMem);
  context.stream = new_stream();
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // forget it, if it can be forgotten
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory(detail::text("out of memory in ", call, ". Use a smaller batch or a memory budget."));
  const bool wrong_build = status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  throw std::runtime_error(detail::text(
      call, " failed: ", cudaGetErrorString(status), ".",
      wrong_build ? " Delete the build folder, and build on this machine with a toolkit that supports its GPU." : ""));
}

Context& context_of(Device device) {
  static auto* const all = new Context[Device::most_gpus];
  return all[device.index()];
}

Device device() { return locked_gpu; }

Lock::Lock(Device device) : lock_(context_of(device).mutex) {
  if (context_of(device).stream == nullptr) start(device, context_of(device));
  if (locked_gpu != device) check(cudaSetDevice(device.index()), "cudaSetDevice");
  outer_ = std::exchange(locked_gpu, device);
}

Lock::~Lock() {
  if (outer_.is_cuda() && outer_ != locked_gpu) cudaSetDevice(outer_.index());
  locked_gpu = outer_;
}

void throw_fault() {
  Fault& fault = *context().fault;
  if (fault.kind == Fault::Kind::none) return;
  check(cudaStreamSynchronize(stream()), "the GPU's work");  // a kernel may still be writing it
  const auto [kind, value, limit] = std::exchange(fault, {});
  throw Error(
      kind == Fault::Kind::label
          ? detail::text("cross_entropy: a label was ", value, ", but the logits had the classes 0 to ", limit - 1, ".")
          : detail::text("embedding: an index was ", value, ", but the table had the rows 0 to ", limit - 1, "."));
}

Event mark(cudaStream_t stream) {
  cudaEvent_t raw = nullptr;
  check(cudaEventCreateWithFlags(&raw, cudaEventDisableTiming), "cudaEventCreate");
  Event event(raw, cudaEventDestroy);
  check(cudaEventRecord(raw, stream), "cudaEventRecord");
  return event;
}

bool has_happened(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status != cudaErrorNotReady) check(status, "the GPU's work");
  return status == cudaSuccess;
}

void queue_behind(const Event& event, cudaStream_t stream) {
  check(cudaStreamWaitEvent(stream, event.get(), 0), "cudaStreamWaitEvent");
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return stream;
}

std::function<void()> beside(cudaStream_t side, const std::function<void()>& queue) {
  queue_behind(mark(stream()), side);
  queue();
  return [done = mark(side), gpu = device()] {
    const Lock later(gpu);
    queue_behind(done, stream());
  };
}

}  // namespace spool::cuda

spool::Gpus spool::find_gpus() {
  const cuda::Census& census = cuda::census();
  Gpus found{.present = census.present, .problem = census.problem};
  found.versions["runtime"] = cuda::version_text(CUDART_VERSION);
  if (census.driver > 0) found.versions["driver"] = cuda::version_text(census.driver);
  for (int index = 0; index < census.count; ++index) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
    found.devices.push_back(
        {properties.name, 10 * properties.major + properties.minor, static_cast<int64_t>(properties.totalGlobalMem)});
  }
  try {
    if (census.count > 0) found.versions.merge(cuda::library_versions());
  } catch (const Error& missing) {
    found.problem = missing.what();
  }
  return found;
}

std::string spool::pci_address(Device gpu) {
  detail::require(gpu.is_cuda(), "pci_address", gpu, " is not a GPU.");
  char address[32] = {};
  cuda::check(cudaDeviceGetPCIBusId(address, sizeof address, gpu.index()), "cudaDeviceGetPCIBusId");
  return address;
}

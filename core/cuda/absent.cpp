// The back end of a build without CUDA: every use of a GPU is an error that says what to install.
#include <spool/core/cuda/backend.hpp>
#include <spool/core/cuda_graph.hpp>

namespace spool {
namespace {

constexpr const char* absent =
    "this spool was built without CUDA. Install the CUDA Toolkit and cuDNN 9, delete the build folder, and build "
    "again.";

[[noreturn]] void refuse() { throw Error(std::string("cannot use a GPU: ") + absent); }

}  // namespace

Gpus find_gpus() { return {.problem = absent}; }
std::string pci_address(Device /*gpu*/) { refuse(); }
void set_autotune(bool /*on*/) {}

struct CudaGraph::State {};
CudaGraph::CudaGraph() = default;
CudaGraph::~CudaGraph() = default;
void CudaGraph::reset() {}
Tensor CudaGraph::run(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& step) {
  obstacle_ = "it needs a GPU";
  return step(inputs);
}
void detail::prevent_capture(Device /*device*/, const char* /*why*/) {}

cuda::Turn::Turn(Device /*device*/) { refuse(); }
cuda::Turn::~Turn() = default;
const seam::Kernels& cuda::kernels() { refuse(); }
void cuda::announce(Device /*device*/, const void* /*tensor*/, Use /*use*/) { refuse(); }
void* cuda::allocate(Device /*device*/, int64_t /*bytes*/) { refuse(); }
void cuda::release(Device /*device*/, void* /*address*/, int64_t /*bytes*/) { refuse(); }
int64_t cuda::available_memory(Device /*device*/) { refuse(); }
void cuda::upload(Device /*device*/, const void* /*from*/, void* /*to*/, int64_t /*bytes*/) { refuse(); }
std::function<void(void*)> cuda::prepare_upload(Device /*device*/, const void* /*from*/, int64_t /*bytes*/) {
  return {};
}
void cuda::download(Device /*device*/, const void* /*from*/, void* /*to*/, int64_t /*bytes*/) { refuse(); }
std::function<float()> cuda::download_later(Device /*device*/, const float* /*from*/) { refuse(); }
void cuda::synchronize(Device /*device*/) { refuse(); }
void cuda::set_limit(Device /*device*/, int64_t /*bytes*/) { refuse(); }
std::shared_ptr<void> cuda::park(Device /*device*/, const void* /*from*/, int64_t /*bytes*/) { refuse(); }
std::function<void()> cuda::unpark(Device /*device*/, const void* /*parked*/, void* /*to*/, int64_t /*bytes*/) {
  refuse();
}
std::function<void()> cuda::sum_over(const Workers& /*workers*/, Device /*device*/, void* /*numbers*/, int64_t /*size*/,
                                     DType /*dtype*/) {
  refuse();
}

}  // namespace spool

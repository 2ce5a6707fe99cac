// The back end of a build without CUDA: every use of a GPU is an error that says what to install.
#include <spool/core/backend/backend.hpp>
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

const seam::Backend& seam::cuda_backend() { refuse(); }

}  // namespace spool

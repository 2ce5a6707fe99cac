// The table of a GPU.
#include <spool/core/cuda/backend.hpp>

namespace spool {
namespace {

bool gpu_supports(Device device, Precision precision) {
  if (precision == Precision::int8) return false;
  const std::vector<Gpus::Gpu> gpus = find_gpus().devices;
  const bool for_any = precision == Precision::fp32 || precision == Precision::fp16;
  return for_any || (device.index() < std::ssize(gpus) && gpus[device.index()].capability >= 80);
}

void run_on_gpu(Device device, const std::function<void(const seam::Kernels&)>& call) {
  const cuda::Lock gpu_lock(device);
  call(cuda::kernels());
}

}  // namespace

const seam::Backend& seam::cuda_backend() {
  static const Backend table{
      .supports = gpu_supports,
      .allocate = [](Device device, int64_t bytes) { return bytes > 0 ? cuda::allocate(device, bytes) : nullptr; },
      .release = cuda::release,
      .available_memory = cuda::available_memory,
      .limit_cache = cuda::set_limit,
      .announce = cuda::announce,
      .run = run_on_gpu,
      .synchronize = cuda::synchronize,
      .upload = cuda::upload,
      .prepare_upload = cuda::prepare_upload,
      .download = cuda::download,
      .download_later = cuda::download_later,
      .park = cuda::park,
      .unpark = cuda::unpark,
      .sum_over = cuda::sum_over,
  };
  return table;
}

}  // namespace spool

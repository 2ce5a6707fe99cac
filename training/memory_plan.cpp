#include <spool/training/memory_plan.hpp>

namespace spool::training {
namespace {

constexpr int64_t mebibyte = 1 << 20;

/// cuDNN's largest workspace, and the copies that a GPU keeps of the weights.
int64_t library_bytes(const nn::Module& network, const MemoryPlanOptions& options) {
  const Precision precision = current_precision();
  const int64_t bytes = size_of(stored_as(precision));
  int64_t copies = 0;
  for (const Parameter& parameter : network.parameters()) {
    if (bytes == 2 || parameter.shape().rank() == 4) copies += bytes * parameter.shape().elements();
  }
  const std::vector<Gpus::Gpu> gpus = find_gpus().devices;
  const int index = options.device.index();
  return copies + detail::largest_workspace(precision, options.convolution_bytes,
                                            index < std::ssize(gpus) ? gpus[index].bytes : INT64_MAX);
}

}  // namespace

DType queued_dtype(const data::Dataset& dataset) {
  Random unused;
  try {
    return dataset.sample(0, unused).input.dtype();
  } catch (const data::BadSample&) {  // a damaged image, which the loader reports
    return DType::uint8;
  }
}

MemoryPlan::MemoryPlan(const nn::Module& network, const Tensor& inputs, const data::LoaderOptions& loader,
                       const Workers& workers, const MemoryPlanOptions& options)
    : options_(options), sharers_(options.device.is_cuda() ? 1 : workers.local_count()) {
  const bool images = inputs.dtype() == DType::uint8, several = workers.count() > 1;
  const int64_t batch = images ? inputs.bytes() : 2 * inputs.bytes();  // other data may have targets as large
  if (options.device.is_cuda()) {
    // CUDA's context, the libraries' kernels and NCCL's buffers; then uploads under way.
    outside_ = (several ? 1408 : 896) * mebibyte + std::min(3 * batch + 16 * mebibyte, 320 * mebibyte);
    inside_ = library_bytes(network, options);
    spread_ = 1.25;
    return;
  }
  const int64_t threads = loader.threads, decoding = images && options.decodes_images ? threads * 96 * mebibyte : 0;
  const int64_t queue = (std::max<int64_t>(loader.prefetch, threads) + threads + 1) * batch;
  outside_ = resident_memory() - options.passing_bytes + (several ? 64 : 40) * mebibyte + decoding;
  inside_ = queue + (32 + 16 * thread_count()) * mebibyte;
  spread_ = 1.01;
}

// Rounded up, so that the figure holds for the next run too, whose own size differs a little.
int64_t MemoryPlan::all_for(int64_t tensors) const {
  const int64_t all = outside_ + inside_ + static_cast<int64_t>(static_cast<double>(tensors) * spread_);
  return all / (8 * mebibyte) * 8 * mebibyte + 16 * mebibyte;
}

int64_t MemoryPlan::tensors_within(int64_t budget) const {
  return static_cast<int64_t>(static_cast<double>(budget - outside_ - inside_) / spread_);
}

int64_t MemoryPlan::free_bytes() const { return available_memory(options_.device) / sharers_; }

int64_t MemoryPlan::largest_budget() const {
  const int64_t held = options_.device.is_cuda() ? 512 * mebibyte : resident_memory();  // the first is CUDA's context
  return (free_bytes() + held) / 50 * 49;
}

TapeOptions MemoryPlan::keep_to(int64_t budget, const std::string& spill_dir, std::optional<int64_t> tensors) const {
  const Device device = options_.device;
  limit_cache(device, std::min(budget - outside_, tensors ? 2 * (*tensors + inside_) : INT64_MAX));
  // The CPU's tensors of now, such as a data set's, are in the resident memory, but a tape counts them too.
  const int64_t counted = device.is_cuda() ? 0 : memory_use(device).bytes - options_.passing_bytes;
  return {tensors_within(budget) + counted, spill_dir};
}

}  // namespace spool::training

#include <spool/core/cuda/products.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <spool/core/cuda/memory.hpp>
#include <spool/core/error.hpp>
#include <utility>

namespace spool::cuda {
namespace {

std::atomic<bool> autotune = false;

struct Cublas {
  cublasHandle_t handle = nullptr;

  Cublas() {
    constexpr int64_t workspace = 32 << 20;  // NVIDIA's advice for Hopper
    void* space = reserve(workspace);
    SPOOL_CALL(cublasCreate_v2, &handle);
    SPOOL_CALL(cublasSetStream_v2, handle, stream());  // first, since it resets the workspace
    SPOOL_CALL(cublasSetWorkspace_v2, handle, space, workspace);
    SPOOL_CALL(cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  }
};

cudaDataType_t cublas_type(DType dtype) {
  return dtype == DType::float16 ? CUDA_R_16F : dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

struct Cudnn {
  using Sizes = std::array<int64_t, sizeof(seam::Window) / sizeof(int64_t)>;
  cudnnHandle_t handle = nullptr;
  cudaStream_t handle_stream = nullptr;
  std::map<std::tuple<Sizes, Pass, Precision, bool, bool>, Plan> plans;

  Cudnn() { SPOOL_CALL(cudnnCreate, &handle); }
};

using Addresses = std::array<const void*, 3>;

cudnnStatus_t execute(const Plan& plan, const Addresses& addresses, const Scratch& workspace) {
  auto& cudnn = per_gpu<Cudnn>();
  if (std::exchange(cudnn.handle_stream, stream()) != stream()) SPOOL_CALL(cudnnSetStream, cudnn.handle, stream());
  void* space = workspace.address();
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, tensor_ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, addresses.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &space)
      .finalize();
  return SPOOL_FUNCTION(cudnnBackendExecute)(cudnn.handle, plan.descriptor.raw(), pack.raw());
}

/// Of three runs after a first. Infinite if the plan does not run.
float milliseconds_of(const Plan& plan, const Addresses& addresses, const Scratch& workspace) {
  struct Mark {
    cudaEvent_t event = nullptr;
    Mark() {
      check(cudaEventCreateWithFlags(&event, cudaEventDefault), "cudaEventCreate");
      check(cudaEventRecord(event, stream()), "cudaEventRecord");
    }
    ~Mark() { cudaEventDestroy(event); }
  };
  if (execute(plan, addresses, workspace) != CUDNN_STATUS_SUCCESS) return INFINITY;
  const Mark start;
  for (int run = 0; run < 3; ++run) check(execute(plan, addresses, workspace), "cudnnBackendExecute");
  const Mark end;
  check(cudaEventSynchronize(end.event), "the GPU's work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.event, end.event), "cudaEventElapsedTime");
  return milliseconds;
}

/// The trials read the real operands, but write elsewhere, since a pass may add to its result.
Plan fastest(const ConvolutionPass& convolution, const Target& target, Addresses addresses) {
  const std::vector<Plan> plans = make_plans(convolution, target, {.count = 12, .repeatable = false});
  const int written = convolution.pass == Pass::forward ? 2 : convolution.pass == Pass::input_gradient ? 0 : 1;
  const Scratch result(convolution.sizes()[written] * size_of(stored_as(convolution.precision)));
  addresses[written] = result.address();
  const Scratch workspace(std::ranges::max(plans, {}, &Plan::workspace).workspace);
  std::pair<float, size_t> best{INFINITY, 0};
  for (size_t i = 0; i < plans.size(); ++i) best = std::min(best, {milliseconds_of(plans[i], addresses, workspace), i});
  return plans[best.second];
}

/// Runs the best plan that cuDNN can in fact run, and returns it. A few are refused only when they are executed.
Plan run_first_working(const ConvolutionPass& convolution, const Target& target, const Addresses& addresses) {
  for (size_t count = 1;; ++count) {
    const std::vector<Plan> plans = make_plans(convolution, target, {.count = count});
    const cudnnStatus_t status = execute(plans.back(), addresses, Scratch(plans.back().workspace));
    if (status == CUDNN_STATUS_SUCCESS) return plans.back();
    if (is_machine_fault(status) || plans.size() < count) check(status, "cudnnBackendExecute");
  }
}

}  // namespace

// cuBLAS reads matrices by columns, so it sees ours transposed, and is asked for out^T = b^T a^T.
void run_product(const seam::Matmul& sizes, const void* a, const void* b, bool add, seam::Out out) {
  const auto [batch, rows, depth, columns, turn_a, turn_b, precision, b_is_weights, kept] = sizes;
  const cudaDataType_t type = cublas_type(stored_as(precision));
  const float alpha = 1, beta = add ? 1 : 0;
  const int64_t a_pitch = seam::max(turn_a ? rows : depth, 1), b_pitch = seam::max(turn_b ? depth : columns, 1);
  SPOOL_CALL(cublasGemmStridedBatchedEx_64, per_gpu<Cublas>().handle, turn_b ? CUBLAS_OP_T : CUBLAS_OP_N,
             turn_a ? CUBLAS_OP_T : CUBLAS_OP_N, columns, rows, depth, &alpha, b, type, b_pitch, depth * columns, a,
             type, a_pitch, rows * depth, &beta, out.address, cublas_type(out.dtype), columns, rows * columns, batch,
             precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

void run_convolution(const ConvolutionPass& convolution, const void* x, const void* weights, const void* y) {
  auto& plans = per_gpu<Cudnn>().plans;
  const bool tune = autotune;
  const std::tuple key(std::bit_cast<Cudnn::Sizes>(convolution.window), convolution.pass, convolution.precision,
                       convolution.add, tune);
  const Target target{.handle = per_gpu<Cudnn>().handle, .bytes = context().bytes};
  const Addresses addresses{x, weights, y};
  auto plan = plans.find(key);
  if (plan == plans.end() && !tune) {
    plans.emplace(key, run_first_working(convolution, target, addresses));
    return;
  }
  if (plan == plans.end()) plan = plans.emplace(key, fastest(convolution, target, addresses)).first;
  check(execute(plan->second, addresses, Scratch(plan->second.workspace)), "cudnnBackendExecute");
}

}  // namespace spool::cuda

void spool::set_autotune(bool on) { cuda::autotune = on; }

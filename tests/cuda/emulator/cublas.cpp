// cuBLAS's product, by its manual: matrices are stored by columns.
#include <cublas_v2.h>

#include <spool/tests/cuda/emulator/numbers.hpp>

using namespace spool::emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t /*handle*/, void* workspace, size_t /*bytes*/) {
  const bool usable = is_device_memory(workspace) && reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  return usable ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "the emulator refuses"; }

cublasStatus_t cublasGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? CUBLAS_VER_MAJOR : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b,
                                             int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                                             cudaDataType a_type, int64_t a_pitch, long long a_stride, const void* b,
                                             cudaDataType b_type, int64_t b_pitch, long long b_stride, const void* beta,
                                             void* c, cudaDataType c_type, int64_t c_pitch, long long c_stride,
                                             int64_t batch, cublasComputeType_t compute,
                                             cublasGemmAlgo_t /*algorithm*/) {
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32, plain_a = turn_a == CUBLAS_OP_N,
             plain_b = turn_b == CUBLAS_OP_N;
  if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F) ||
      (tf32 ? a_type != CUDA_R_32F : compute != CUBLAS_COMPUTE_32F))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (a_pitch < std::max<int64_t>(plain_a ? m : k, 1) || b_pitch < std::max<int64_t>(plain_b ? k : n, 1) ||
      c_pitch < m || !is_device_memory(c) || (k > 0 && !(is_device_memory(a) && is_device_memory(b))))
    return CUBLAS_STATUS_INVALID_VALUE;
  enqueue_launch(
      handle->stream, [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
        const auto lines = [&](Numbers from, int64_t first, int64_t count, int64_t line_step, int64_t step) {
          std::vector<float> all(count * k);
          for (int64_t line = 0; line < count; ++line) {
            for (int64_t i = 0; i < k; ++i) all[line * k + i] = from.get(first + line * line_step + i * step);
          }
          for (size_t i = 0; tf32 && i < all.size(); ++i) all[i] = round_to_tf32(all[i]);
          return all;
        };
        for (int64_t item = 0; item < batch; ++item) {
          const auto rows = lines({a, a_type}, item * a_stride, m, plain_a ? 1 : a_pitch, plain_a ? a_pitch : 1);
          const auto columns = lines({b, b_type}, item * b_stride, n, plain_b ? b_pitch : 1, plain_b ? 1 : b_pitch);
          for (int64_t j = 0; j < n; ++j) {
            for (int64_t i = 0; i < m; ++i) {
              Numbers{c, c_type}.blend(item * c_stride + j * c_pitch + i, alpha,
                                       dot(rows.data() + i * k, columns.data() + j * k, k), beta);
            }
          }
        }
      });
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

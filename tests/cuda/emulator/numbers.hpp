// The emulated libraries compute on float copies of their operands.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <spool/tests/cuda/emulator/emulator.hpp>
#include <vector>

namespace spool::emulator {

struct Numbers {
  const void* address;
  cudaDataType_t type;

  float get(int64_t at) const {
    return type == CUDA_R_32F   ? static_cast<const float*>(address)[at]
           : type == CUDA_R_16F ? static_cast<float>(static_cast<const __half*>(address)[at])
                                : static_cast<float>(static_cast<const __nv_bfloat16*>(address)[at]);
  }

  /// alpha * value + beta * what is there, which is not read if beta is 0.
  void blend(int64_t at, float alpha, float value, float beta) const {
    value = alpha * value + (beta != 0 ? beta * get(at) : 0);
    void* to = const_cast<void*>(address);
    if (type == CUDA_R_32F) static_cast<float*>(to)[at] = value;
    if (type == CUDA_R_16F) static_cast<__half*>(to)[at] = value;
    if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(to)[at] = value;
  }
};

/// As a tensor core reads a float32: with 10 bits after the point.
inline float round_to_tf32(float x) {
  return x - x == 0 ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffU) : x;
}

inline float dot(const float* a, const float* b, int64_t size) {
  float sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace spool::emulator

// Mixed precision: how a device rounds the operands of products and convolutions.
#pragma once

#include <spool/core/device.hpp>
#include <spool/core/dtype.hpp>

namespace spool {

/// With fp16 and bf16, `conv2d`, `dense` and `matmul` also store their results in 16 bits, and the ops that follow keep
/// that dtype, but for reductions, softmax and losses. Weights, their gradients, statistics and all sums stay float32.
/// The CPU has bf16, and takes the other two for fp32. int8 is for inference on the CPU: dense layers and wide 1x1
/// convolutions multiply bytes, and all else is fp32.
enum class Precision : uint8_t { fp32, tf32, fp16, bf16, int8 };

std::string to_string(Precision precision);

/// The dtype of its activations.
constexpr DType stored_as(Precision precision) {
  return precision == Precision::fp16   ? DType::float16
         : precision == Precision::bf16 ? DType::bfloat16
                                        : DType::float32;
}

/// Whether a device computes in this precision. Every CPU has bf16; a GPU needs compute capability 8.0 for it or tf32.
bool supports(Device device, Precision precision);

/// This thread's: fp32, unless a `PrecisionScope` lives.
Precision current_precision();

/// Sets `current_precision()` while it lives. An op's backward rule runs in the precision of its forward pass.
class PrecisionScope {
 public:
  [[nodiscard]] explicit PrecisionScope(Precision precision);
  ~PrecisionScope();
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;

 private:
  Precision outer_;
};

namespace detail {

/// The most bytes of workspace that cuDNN gets for a convolution whose operands and result have `bytes`. Its best
/// engines for float32 copy all three into another layout; those for 16 bits need little.
constexpr int64_t largest_workspace(Precision precision, int64_t bytes, int64_t gpu_bytes) {
  const int64_t least = int64_t{256} << 20, copies = stored_as(precision) == DType::float32 ? bytes + bytes / 4 : 0;
  const int64_t wanted = copies < gpu_bytes / 16 ? copies : gpu_bytes / 16;
  return wanted > least ? wanted : least;
}

/// The dtype of a product's result on a device, in the current precision.
DType product_dtype(Device device);

}  // namespace detail
}  // namespace spool

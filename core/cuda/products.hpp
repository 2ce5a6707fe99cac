// Runs cuBLAS and cuDNN in the stream of the GPU that this thread has locked. Operands have the precision's dtype
// already.
#pragma once

#include <spool/core/cuda/plan.hpp>

namespace spool::cuda {

/// out = or += a b. `out` has the operands' dtype, or float32.
void run_product(const seam::Matmul& sizes, const void* a, const void* b, bool add, seam::Out out);

/// The pass says which of the three is written; the others are only read. Its plan is made once.
void run_convolution(const ConvolutionPass& convolution, const void* x, const void* weights, const void* y);

}  // namespace spool::cuda

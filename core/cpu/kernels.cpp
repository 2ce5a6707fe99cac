// The CPU's table of kernels. This file is compiled once per instruction set, which SPOOL_ISA names.
#include <spool/core/cpu/batch_norm.hpp>
#include <spool/core/cpu/convolution.hpp>
#include <spool/core/cpu/elementwise.hpp>
#include <spool/core/cpu/pooling.hpp>
#include <spool/core/cpu/recurrent.hpp>

namespace spool::cpu::SPOOL_ISA {

const Kernels& kernels() {
  static constexpr Kernels table{
      .fill = fill,
      .random = random,
      .copy = copy,
      .map = map,
      .reduce = reduce,
      .scale_pixels = scale_pixels,
      .matmul = matmul,
      .convolve = convolve,
      .convolve_input_gradient = convolve_input_gradient,
      .convolve_weight_gradient = convolve_weight_gradient,
      .moments = moments,
      .batch_norm = batch_norm,
      .batch_norm_gradient = batch_norm_gradient,
      .max_pool = max_pool,
      .max_pool_gradient = max_pool_gradient,
      .average_pool = average_pool,
      .average_pool_gradient = average_pool_gradient,
      .softmax = softmax,
      .cross_entropy = cross_entropy,
      .cross_entropy_gradient = cross_entropy_gradient,
      .take_rows = take_rows,
      .add_rows = add_rows,
      .recur = recur,
      .recur_gradient = recur_gradient,
      .sgd = sgd,
      .adam = adam,
  };
  return table;
}

}  // namespace spool::cpu::SPOOL_ISA

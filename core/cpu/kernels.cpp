// The CPU's table of kernels. This file is compiled once per instruction set, which SPOOL_ISA names.
#include <spool/core/cpu/convolution.hpp>
#include <spool/core/cpu/elementwise.hpp>
#include <spool/core/cpu/normalization.hpp>
#include <spool/core/cpu/optimizer.hpp>
#include <spool/core/cpu/pooling.hpp>
#include <spool/core/cpu/sequence.hpp>

namespace spool::cpu::SPOOL_ISA {

inline double spin(Precision precision, int64_t rounds) {
  const Form form = Form::of(precision);
  return form.amx() ? spin_squares(rounds) : form.pairs() ? 2 * spin<dot_pairs>(rounds) : spin<madd>(rounds);
}

const Kernels& kernels() {
  static constexpr Kernels table{
      .clear = clear,
      .fill = fill,
      .random = random,
      .copy = copy,
      .convert = convert,
      .map = map,
      .reduce = reduce,
      .scale_pixels = scale_pixels,
      .matmul = matmul,
      .convolve = convolve,
      .convolve_input_gradient = convolve_input_gradient,
      .convolve_weight_gradient = convolve_weight_gradient,
      .moments = moments,
      .follow_moments = follow_moments,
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
      .unscale = unscale,
      .sgd = sgd,
      .adam = adam,
      .spin = spin,
  };
  return table;
}

}  // namespace spool::cpu::SPOOL_ISA

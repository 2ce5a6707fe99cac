// The CPU's table of kernels. This file is compiled once per instruction set, which SPOOL_ISA names.
#include <spool/core/cpu/attention.hpp>
#include <spool/core/cpu/elementwise.hpp>
#include <spool/core/cpu/groups.hpp>
#include <spool/core/cpu/layer_norm.hpp>
#include <spool/core/cpu/normalization.hpp>
#include <spool/core/cpu/optimizer.hpp>
#include <spool/core/cpu/pooling.hpp>
#include <spool/core/cpu/sequence.hpp>

namespace spool::cpu::SPOOL_ISA {

inline double spin(Precision precision, int64_t rounds) {
  const Form form = Form::of(precision);
  return form.amx() ? spin_squares(rounds) : form.pairs() ? 2 * spin<Tile::dot>(rounds) : spin<Tile::floats>(rounds);
}

const Kernels& kernels() {
  static constexpr Kernels table{
      .clear = clear,
      .fill = fill,
      .random = random,
      .copy = copy,
      .convert = convert,
      .map = map,
      .map_integers = map_integers,
      .reduce = reduce,
      .scale_pixels = scale_pixels,
      .matmul = matmul,
      .convolve = grouped::forward,
      .convolve_input_gradient = grouped::input_gradient,
      .convolve_weight_gradient = grouped::weight_gradient,
      .moments = moments,
      .follow_moments = follow_moments,
      .batch_norm = batch_norm,
      .batch_norm_gradient = batch_norm_gradient,
      .layer_norm = layer_norm,
      .layer_norm_gradient = layer_norm_gradient,
      .max_pool = max_pool,
      .max_pool_gradient = max_pool_gradient,
      .average_pool = average_pool,
      .average_pool_gradient = average_pool_gradient,
      .resample = resample,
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
      .attend = attend,
      .attend_gradient = attend_gradient,
      .spin = spin,
  };
  return table;
}

}  // namespace spool::cpu::SPOOL_ISA

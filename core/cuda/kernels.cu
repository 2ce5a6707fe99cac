// The GPU's table of kernels.
#include <spool/core/cuda/convolution.hpp>
#include <spool/core/cuda/layer_norm.hpp>
#include <spool/core/cuda/lookup.hpp>
#include <spool/core/cuda/optimizer.hpp>
#include <spool/core/cuda/pooling.hpp>
#include <spool/core/cuda/reduction.hpp>
#include <spool/core/cuda/sequence.hpp>

namespace spool::cuda {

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
      .convolve = convolve,
      .convolve_input_gradient = convolve_input_gradient,
      .convolve_weight_gradient = convolve_weight_gradient,
      .moments = moments,
      .follow_moments = follow_moments,
      .batch_norm = batch_norm,
      .batch_norm_gradient = batch_norm_gradient,
      .layer_norm = layer_norm,
      .layer_norm_gradient = layer_norm_gradient,
      .max_pool = max_pool,
      .max_pool_gradient = max_pool_gradient,
      .average_pool = average<false>,
      .average_pool_gradient = average<true>,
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
  };
  return table;
}

}  // namespace spool::cuda

// The CPU's table of kernels. This file is compiled once per instruction set, which SPOOL_ISA names.
#include <spool/core/cpu/convert.hpp>
#include <spool/core/cpu/convolution.hpp>
#include <spool/core/cpu/elementwise.hpp>
#include <spool/core/cpu/normalization.hpp>
#include <spool/core/cpu/optimizer.hpp>
#include <spool/core/cpu/pooling.hpp>
#include <spool/core/cpu/sequence.hpp>

namespace spool::cpu::SPOOL_ISA {

inline const float* plain(In numbers) { return numbers.floats(); }
inline float* plain(Out numbers) { return static_cast<float*>(numbers.address); }
template <class Other>
const Other& plain(const Other& other) {
  return other;
}

/// On the CPU, all floats are float32, so its kernels take plain pointers.
template <auto Kernel, class... Arguments>
void entry(Arguments... arguments) {
  Kernel(plain(arguments)...);
}

const Kernels& kernels() {
  static constexpr Kernels table{
      .clear = entry<clear>,
      .fill = entry<fill>,
      .random = entry<random>,
      .copy = entry<copy>,
      .convert = entry<convert>,
      .map = entry<map>,
      .reduce = entry<reduce>,
      .scale_pixels = entry<scale_pixels>,
      .matmul = entry<matmul>,
      .convolve = entry<convolve>,
      .convolve_input_gradient = entry<convolve_input_gradient>,
      .convolve_weight_gradient = entry<convolve_weight_gradient>,
      .moments = entry<moments>,
      .follow_moments = entry<follow_moments>,
      .batch_norm = entry<batch_norm>,
      .batch_norm_gradient = entry<batch_norm_gradient>,
      .max_pool = entry<max_pool>,
      .max_pool_gradient = entry<max_pool_gradient>,
      .average_pool = entry<average_pool>,
      .average_pool_gradient = entry<average_pool_gradient>,
      .softmax = entry<softmax>,
      .cross_entropy = entry<cross_entropy>,
      .cross_entropy_gradient = entry<cross_entropy_gradient>,
      .take_rows = entry<take_rows>,
      .add_rows = entry<add_rows>,
      .recur = entry<recur>,
      .recur_gradient = entry<recur_gradient>,
      .unscale = entry<unscale>,
      .sgd = entry<sgd>,
      .adam = entry<adam>,
      .spin = spin,
  };
  return table;
}

}  // namespace spool::cpu::SPOOL_ISA

// A small product in float32, for kernels that go on with its result at once.
//
// A block computes one square tile. Its threads form groups that each take a part of the depth, and in which each
// thread keeps 4 x 4 sums in registers. The operands pass through shared memory a slab at a time, and the next slab is
// already on its way from the cache meanwhile.
#pragma once

#include <spool/core/cuda/grid.hpp>

namespace spool::cuda {

template <int Side>
class TileProduct {
 public:
  /// Multiplies `Side` rows by `Side` others, each of `depth` numbers, a multiple of 8. row_of(side, i) gives row i of
  /// the left (0) or the right (1) operand, or null for zeros. Every thread of the block must call it.
  template <class RowOf>
  __device__ TileProduct(int64_t depth, const RowOf& row_of) {
    __shared__ uint4 space[2][Side * pitch / 4];
    const int me = static_cast<int>(threadIdx.x), group = me / (reach * reach);
    const int i = me / reach % reach, j = me % reach;

    // Each thread carries two vectors of each operand.
    const int column = me % (slab / 8) * 8, first_row = me / (slab / 8);
    const float* rows[4];
    each<4>([&](int k) { rows[k] = row_of(k / 2, first_row + k % 2 * Side / 2); });
    Vector<8> carried[4];
    const auto fetch = [&](int64_t start) {
      each<4>([&](int k) {
        carried[k] =
            rows[k] != nullptr && start + column < depth ? load_as<8, float>(rows[k], start + column) : Vector<8>{};
      });
    };

    Vector<16> sums{};
    fetch(0);
    for (int64_t start = 0; start < depth; start += slab) {
      each<4>([&](int k) {
        store_as<8, float>(space[k / 2], (first_row + k % 2 * Side / 2) * pitch + column, carried[k]);
      });
      __syncthreads();
      fetch(start + slab);
      SPOOL_UNROLL_FOUR
      for (int at = 4 * group; at < slab; at += 4 * groups) {
        Vector<4> left[4];
        Vector<4> right[4];
        each<4>([&](int k) {
          left[k] = load_as<4, float>(space[0], (i + k * reach) * pitch + at);
          right[k] = load_as<4, float>(space[1], (j + k * reach) * pitch + at);
        });
        each<64>([&](int k) { sums[k % 16] += left[k / 4 % 4][k / 16] * right[k % 4][k / 16]; });
      }
      __syncthreads();
    }
    parts_ = reinterpret_cast<float*>(space[0]);
    each<16>([&](int k) { parts_[(group * Side + i + k / 4 * reach) * Side + j + k % 4 * reach] = sums[k]; });
    __syncthreads();
  }

  /// Row i of the left operand times row j of the right one.
  __device__ float operator()(int i, int j) const {
    float sum = 0;
    each<groups>([&](int group) { sum += parts_[(group * Side + i) * Side + j]; });
    return sum;
  }

 private:
  static constexpr int reach = Side / 4, groups = block_size / (reach * reach), slab = 16 * block_size / Side;
  static constexpr int pitch = slab + 4;  // so that neighbouring rows begin in other banks

  float* parts_;
};

}  // namespace spool::cuda

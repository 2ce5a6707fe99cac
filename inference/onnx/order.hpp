// Private: a tensor's axes may lie in memory in another order than a graph names them. ONNX says (N, C, H, W)
// where spool stores (N, H, W, C), and the reverse. Both directions carry that order along with each value, and move
// numbers only where an op needs another.
#pragma once

#include <spool/core/shape.hpp>
#include <vector>

namespace spool::onnx {

/// Entry p is the axis, as it is spoken of, that lies p-th in memory.
using Order = std::vector<int>;

Order plain_order(int rank);
/// Where an axis lies.
int position_in(const Order& order, int axis);
Shape stored_shape(const Shape& shape, const Order& order);
Shape spoken_shape(const Shape& stored, const Order& order);

/// The permutation of memory that leads from one order to another.
std::vector<int> permutation_between(const Order& from, const Order& to);
/// False if only axes of size 1 change places.
bool moves_numbers(const Shape& shape, const Order& from, const Order& to);
/// The order after axis i has become what was axis `axes[i]`, with nothing moved.
Order after_permuting(const Order& order, const std::vector<int>& axes);
/// The order with `count` more axes in front, as broadcasting adds them.
Order with_leading(const Order& order, int count);
/// The order once the axis that lies at `position` is gone.
Order without(Order order, int position);

/// A reshape is free from the order `before`, which is as near to the present one as can be, and gives `after`.
struct Regrouping {
  Order before, after;
  bool operator==(const Regrouping&) const = default;
};
Regrouping regroup(const Shape& from, const Order& order, const Shape& to);

}  // namespace spool::onnx

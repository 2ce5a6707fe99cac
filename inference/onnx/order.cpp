#include <spool/inference/onnx/order.hpp>

#include <algorithm>
#include <numeric>

namespace spool::onnx {

Order plain_order(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int position_in(const Order& order, int axis) {
  return static_cast<int>(std::find(order.begin(), order.end(), axis) - order.begin());
}

Shape stored_shape(const Shape& shape, const Order& order) {
  Shape stored;
  for (const int axis : order) stored.push_back(shape[axis]);
  return stored;
}

Shape spoken_shape(const Shape& stored, const Order& order) {
  return stored_shape(stored, permutation_between(order, plain_order(stored.rank())));
}

std::vector<int> permutation_between(const Order& from, const Order& to) {
  std::vector<int> permutation = to;
  for (int& axis : permutation) axis = position_in(from, axis);
  return permutation;
}

bool moves_numbers(const Shape& shape, const Order& from, const Order& to) {
  const auto longer = [&](Order order) {
    std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
    return order;
  };
  return longer(from) != longer(to);
}

Order after_permuting(const Order& order, const std::vector<int>& axes) { return permutation_between(axes, order); }

Order with_leading(const Order& order, int count) {
  Order longer = plain_order(count);
  for (const int axis : order) longer.push_back(axis + count);
  return longer;
}

Order without(Order order, int position) {
  const int gone = order.at(position);
  order.erase(order.begin() + position);
  for (int& axis : order) axis -= axis > gone ? 1 : 0;
  return order;
}

// The old and the new axes fall into groups with equal numbers of elements. Each group must lie together and in order,
// but the groups may stay in the order that they have.
Regrouping regroup(const Shape& from, const Order& order, const Shape& to) {
  if (from.elements() <= 1 || from.elements() != to.elements())
    return {plain_order(from.rank()), plain_order(to.rank())};
  std::vector<std::pair<int, Regrouping>> groups;  // each with its place in memory
  int old_axis = 0;
  int new_axis = 0;
  for (int64_t have = 1, want = 1; have < from.elements();) {
    auto& [place, group] = groups.emplace_back(Shape::max_rank, Regrouping());
    for (const int64_t start = have; have == start || have != want;) {
      if (have > want) {
        group.after.push_back(new_axis);
        want *= to[new_axis++];
        continue;
      }
      if (from[old_axis] > 1) place = std::min(place, position_in(order, old_axis));
      group.before.push_back(old_axis);
      have *= from[old_axis++];
    }
  }
  while (old_axis < from.rank()) groups.back().second.before.push_back(old_axis++);
  while (new_axis < to.rank()) groups.back().second.after.push_back(new_axis++);
  std::sort(groups.begin(), groups.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  Regrouping all;
  for (const auto& [place, group] : groups) {
    all.before.insert(all.before.end(), group.before.begin(), group.before.end());
    all.after.insert(all.after.end(), group.after.begin(), group.after.end());
  }
  return all;
}

}  // namespace spool::onnx

// The table of op cases. A line there gets an op checked by `spool check` on a GPU, and by the tests against its
// reference, finite differences, other thread counts and the meta device.
#pragma once

#include <spool/apps/check/reference.hpp>
#include <spool/autograd/variable.hpp>
#include <spool/core/random.hpp>

namespace spool::app {

using Variables = std::vector<Variable>;
using Arrays = std::vector<reference::Array>;

/// One op at one set of shapes.
struct Instance {
  std::vector<Shape> shapes;
  std::function<Variable(const Variables&)> op;
  std::function<reference::Array(const Arrays&)> reference;
  float low = -2, high = 2;  // of the inputs' values
};

struct OpCase {
  std::string name;
  int trials;
  std::function<Instance(Random&)> draw;
};

std::vector<OpCase> op_cases();

}  // namespace spool::app

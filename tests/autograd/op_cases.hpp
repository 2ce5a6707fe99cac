// The table of op cases. A line there gets an op every check in ops.cpp.
#pragma once

#include <spool/autograd/variable.hpp>
#include <spool/core/random.hpp>
#include <spool/tests/autograd/reference.hpp>

namespace spool::test {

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

}  // namespace spool::test

// What `spool check` computes: between them, the cases reach every kernel.
#pragma once

#include <spool/autograd/ops.hpp>

namespace spool::app {

struct CheckCase {
  std::string name;
  std::function<Tensors()> run;      // on the current device
  std::array<double, 4> tolerances;  // of the relative error, in the order of Precision
  bool compares_bits = false;        // which --autotune gives up
};

/// Only the training steps of `model`, or with "" the kernels and every model.
std::vector<CheckCase> check_cases(const std::string& model);

}  // namespace spool::app

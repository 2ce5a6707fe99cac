// Checks backward rules against finite differences.
#pragma once

#include <spool/autograd/variable.hpp>

namespace spool {

struct GradientCheckOptions {
  float step = 1e-2F;       // of the central differences; float32 needs a long one
  double tolerance = 1e-2;  // on `error`
  int64_t samples = 64;     // how many elements of each parameter to try
};

struct GradientCheck {
  bool passed = true;
  double error = 0;   // the largest difference, relative to its parameter's largest gradient
  std::string worst;  // where it is, and both values

  explicit operator bool() const { return passed; }
};

/// Compares the tape's gradients of `function()`, which may have any shape, with central differences in the
/// parameters. Each call of the function sees the same random numbers. The parameters must be on the CPU, and are left
/// as they were. Within `step` of a kink, such as ReLU's at 0, the two rightly disagree.
GradientCheck check_gradients(const std::function<Variable()>& function, const Parameters& parameters,
                              GradientCheckOptions options = {});

}  // namespace spool

// A device's results against the CPU's in float32, and against its own second run.
#pragma once

#include <spool/apps/check/op_cases.hpp>
#include <spool/core/precision.hpp>

namespace spool::app {

struct Finding {
  bool varies = false;  // a second run gave other bits
  double error = 0;     // infinite for NaN

  bool operator<(const Finding& worse) const { return std::pair(varies, error) < std::pair(worse.varies, worse.error); }
};

/// On the CPU.
bool same_bits(const Tensors& first, const Tensors& second);
/// The largest relative error of any of them, in the L2 norm.
double relative_error(const Tensors& found, const Tensors& expected);

/// The worst of an op's trials, over its output and its gradients. The error is the largest difference, as a share of
/// the largest value if that is over 1. With `twice`, each trial is repeated.
Finding compare_op(const OpCase& op, Device device, Precision precision, bool twice);
double op_tolerance(Precision precision);

}  // namespace spool::app

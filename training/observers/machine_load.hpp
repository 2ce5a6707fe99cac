// Private: what the machine is doing, for a run's metrics.
#pragma once

#include <spool/core/device.hpp>
#include <spool/training/observers/metrics.hpp>

namespace spool::detail {

class MachineLoad {
 public:
  /// Memory, the CPU's use since the last call, and on CUDA each GPU's use, memory and power, if NVML tells them.
  Json read(Device device);

 private:
  static double processor_seconds();

  training::Stopwatch since_;
  double processor_seconds_ = processor_seconds();
};

}  // namespace spool::detail

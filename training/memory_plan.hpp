// MemoryPlan: how a budget for the whole process is shared between a step's tensors and all else.
#pragma once

#include <spool/autograd/tape_options.hpp>
#include <spool/core/workers.hpp>
#include <spool/data/loader.hpp>
#include <spool/nn/module.hpp>

namespace spool::training {

struct MemoryPlanOptions {
  Device device = Device::cpu();
  bool decodes_images = true;  // the loader's threads do, if the samples are bytes
  int64_t passing_bytes = 0;   // of tensors on the CPU that will be gone before the first step
  /// Of the operands and the result of the largest convolution. Unless it is given, a GPU is left the most workspace.
  int64_t convolution_bytes = INT64_MAX / 2;
};

/// That of a data set's inputs before `finish`.
DType queued_dtype(const data::Dataset& dataset);

/// Sizes are in bytes: on the CPU the process's resident memory, on a GPU the device's.
class MemoryPlan {
 public:
  /// `inputs` are those of the largest batch as they wait in the loader's queue, where images are still bytes. They and
  /// the network may be on the meta device.
  MemoryPlan(const nn::Module& network, const Tensor& inputs, const data::LoaderOptions& loader, const Workers& workers,
             const MemoryPlanOptions& options);

  /// The budget that a step with these bytes of tensors needs, and the other way round.
  int64_t all_for(int64_t tensors) const;
  int64_t tensors_within(int64_t budget) const;

  /// What this worker's tensors can still take. The workers on one machine share the CPU's memory evenly.
  int64_t free_bytes() const;
  /// Nearly all that the process has or can still take.
  int64_t largest_budget() const;

  /// Limits the device's cache, from now on, and returns what each step's tape must keep to. If it is known how many
  /// bytes of tensors a step has without a budget, the cache gets no more than those need.
  TapeOptions keep_to(int64_t budget, const std::string& spill_dir = "", std::optional<int64_t> tensors = {}) const;

 private:
  MemoryPlanOptions options_;
  int sharers_;
  int64_t outside_;  // of the allocator
  int64_t inside_;   // of it: workspaces, and on the CPU the loader's batches
  double spread_;    // what it holds for each byte of tensors, since blocks do not pack perfectly
};

}  // namespace spool::training

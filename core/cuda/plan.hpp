// Plans for convolutions, by cuDNN's graph API. Planning needs no GPU, only a description of one.
#pragma once

#include <memory>
#include <spool/core/cuda/libraries.hpp>
#include <spool/core/precision.hpp>
#include <spool/core/seam.hpp>
#include <vector>

namespace spool::cuda {

/// One of cuDNN's objects. It keeps those that it was given alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  Descriptor& set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* values);
  Descriptor& set(Name name, const std::vector<int64_t>& numbers);
  Descriptor& set(Name name, const Descriptor& part);
  Descriptor& finalize();
  /// False where cuDNN does not support what was set.
  bool try_finalize();

  /// Returns how many values there are, or were written.
  int64_t get(Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) const;
  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::shared_ptr<void> raw_;
  std::vector<Descriptor> parts_;
};

/// Whom a plan is for: the GPU behind a handle or, with a null handle, the one that `description` describes,
/// which takes cuDNN 9.8.
struct Target {
  cudnnHandle_t handle = nullptr;
  const Descriptor* description = nullptr;
};

enum class Pass { forward, input_gradient, weight_gradient };

/// Images are (N, H, W, C) and weights (filters, KH, KW, C), all in the precision's dtype. Sums are float32.
struct Convolution {
  seam::Window window;
  Pass pass;
  Precision precision;
  bool add;  // to the result that is there
};

/// The window that cuDNN is given. Channels and filters are filled up to multiples of 8, which its fast engines need.
/// The batch is cut evenly, so that no tensor has 2^31 numbers, which most of them cannot index.
seam::Window as_planned(seam::Window window);

constexpr int64_t workspace_cap = int64_t{256} << 20;
/// The ids of the images, the weights and the output, or of their gradients.
constexpr int64_t tensor_ids[3] = {'x', 'w', 'y'};

struct Plan {
  Descriptor descriptor;
  int64_t workspace;  // bytes
  bool tensor_cores;
};

/// The best plan that gives the same bits each time or, with `candidates`, the best few, whether they do or not.
std::vector<Plan> make_plans(const Convolution& convolution, const Target& target, bool candidates);

}  // namespace spool::cuda

// Plans for convolutions, by cuDNN's graph API. Planning needs no GPU, only a description of one.
#pragma once

#include <array>
#include <memory>
#include <spool/core/backend/seam.hpp>
#include <spool/core/cuda/libraries.hpp>
#include <spool/core/precision.hpp>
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
  int64_t bytes = 0;  // of its memory
};

enum class Pass { forward, input_gradient, weight_gradient };

/// Images are (N, H, W, C) and weights (filters, KH, KW, C / groups), all in the precision's dtype. Sums are float32.
struct ConvolutionPass {
  seam::Window window;
  Pass pass;
  Precision precision;
  bool add;  // to the result that is there

  /// The numbers in the images, the weights and the output.
  std::array<int64_t, 3> sizes() const;
};

/// The convolution that cuDNN is given in place of ours.
///
/// Its fast engines need channels and filters in multiples of 8, so those are filled up with zeros. That would waste
/// most of the work on a photograph's 3 channels. So there, each block of neighbouring pixels becomes one pixel with
/// the channels of all, and the kernel and the stride shrink to match: "space to depth".
///
/// Convolutions with groups get neither, and dilated ones are not folded.
///
/// The batch is cut evenly, so that no tensor has 2^31 numbers, which most engines cannot index.
struct Planned {
  seam::Window window;
  int64_t block_height = 1, block_width = 1;

  constexpr bool folded() const { return block_height * block_width > 1; }
};
Planned as_planned(const seam::Window& window, Pass pass);

/// The most bytes of workspace that a plan may take. It follows from the sizes of the convolution and of the GPU, and
/// never from a memory budget, which must change no bit.
int64_t workspace_cap(const ConvolutionPass& convolution, const Target& target);

/// The ids of the images, the weights and the output, or of their gradients.
constexpr int64_t tensor_ids[3] = {'x', 'w', 'y'};

struct Plan {
  Descriptor descriptor;
  int64_t workspace;  // bytes
  bool tensor_cores;
  bool fallback;  // cuDNN's heuristic had nothing that would do, so it may be slow
};

struct PlanChoice {
  size_t count = 1;
  bool repeatable = true;  // it gives the same bits each time
};

/// The best plans, best first: at least one, and at most `count`.
std::vector<Plan> make_plans(const ConvolutionPass& convolution, const Target& target, PlanChoice choice = {});

/// Whether a status is the machine's fault, not an engine's. Passing on to the next engine would then change the bits.
bool is_machine_fault(cudnnStatus_t status);

}  // namespace spool::cuda

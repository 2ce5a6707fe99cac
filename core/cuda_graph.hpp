// CudaGraph: a step that a GPU repeats by itself, without the host launching each kernel again.
#pragma once

#include <spool/core/tensor.hpp>

namespace spool {

/// Runs a step plainly until one has shown that it can be captured, which is usually the second. From then on it
/// replays the captured kernels and does not call the step. The results have the same bits either way.
///
/// A replay has the new inputs, the optimizer's current learning rate, and the next keys of `generator()`. Batch norm
/// and Adam go on counting. Whatever else the host computed in the step stays as it was when captured.
class CudaGraph {
 public:
  CudaGraph();
  ~CudaGraph();
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  /// step(inputs), which gives one tensor, such as the loss. Inputs of other shapes start over. No other thread can
  /// use the GPU meanwhile.
  Tensor run(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& step);

  /// Starts over, and gives the step's memory back. Call it after any change that makes the step do something else,
  /// such as `eval`, `freeze` or `load_state`.
  void reset();

  /// How many calls of `run` were replays.
  int64_t replays() const { return replays_; }
  /// Why the last step could not be captured, such as "it copies a tensor from the host"; else empty.
  const std::string& obstacle() const { return obstacle_; }

 private:
  struct State;

  std::unique_ptr<State> state_;
  int64_t replays_ = 0;
  std::string obstacle_;
};

namespace detail {
/// Says that what this thread is doing on a device would not be repeated rightly by a replay.
void prevent_capture(Device device, const char* why);
}  // namespace detail

}  // namespace spool

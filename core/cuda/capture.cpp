#include <spool/core/cuda/capture.hpp>

#include <algorithm>
#include <bit>
#include <optional>
#include <set>
#include <spool/core/backend/launch.hpp>
#include <spool/core/cuda/backlog.hpp>
#include <spool/core/cuda/memory.hpp>
#include <spool/core/cuda/weights.hpp>
#include <spool/core/cuda_graph.hpp>

namespace spool::cuda {

void Recording::note_obstacle(const char* why) {
  if (obstacle_.empty()) obstacle_ = why;
}

void Recording::note_use(const void* block) {
  if (!made_.contains(block)) found_.insert(block);
}

void Recording::note_release(const void* block) {
  if (made_.erase(block) == 0 && found_.contains(block)) note_obstacle("it replaces a tensor instead of changing it");
}

void Recording::note_end(const void* result) {
  if (made_.size() > made_.count(result)) note_obstacle("it leaves new tensors behind");
  if (keys_.next_key() != Random(generator()).next_key()) note_obstacle("the host draws random numbers in it");
}

const uint64_t* Recording::place_of(const Value& value) {
  const auto same = [&](const Value& other) { return other.number == value.number && other.bits == value.bits; };
  const auto position = static_cast<size_t>(std::find_if(noted_.begin(), noted_.end(), same) - noted_.begin());
  if (position == noted_.size()) noted_.push_back(value);
  if (position >= most_values) note_obstacle("it has over 512 random keys");
  return capturing() && position < most_values ? values_ + position : nullptr;
}

// A key is either the generator's next, or one that the step has used before, as dropout's backward rule does.
const uint64_t* Recording::note_key(uint64_t key) {
  const auto used = [&](const Value& value) { return value.number == nullptr && value.bits == key; };
  if (std::none_of(noted_.begin(), noted_.end(), used) && keys_.next_key() != RandomKey{key})
    note_obstacle("it uses a random key that is not the generator's next");
  return place_of({nullptr, key});
}

const double* Recording::note_number(const double* on_host) {
  const auto bits = std::bit_cast<uint64_t>(*on_host);
  const auto changed = [&](const Value& value) { return value.number == on_host && value.bits != bits; };
  if (std::any_of(noted_.begin(), noted_.end(), changed)) note_obstacle("it changes the learning rate");
  return reinterpret_cast<const double*>(place_of({on_host, bits}));
}

void Recording::advance() {
  for (auto& [number, bits] : noted_)
    bits = number != nullptr ? std::bit_cast<uint64_t>(*number) : static_cast<uint64_t>(generator().next_key());
  for (int64_t* count : counts_) ++*count;
}

void Recording::upload_values() const {
  std::vector<uint64_t> words(std::min(noted_.size(), most_values));
  for (size_t i = 0; i < words.size(); ++i) words[i] = noted_[i].bits;
  upload(device(), words.data(), values_, 8 * std::ssize(words));
}

Live<uint64_t> live_key(uint64_t key) {
  return {key, context().recording != nullptr ? context().recording->note_key(key) : nullptr};
}

Live<double> live_number(const double* on_host) {
  return {*on_host, context().recording != nullptr ? context().recording->note_number(on_host) : nullptr};
}

void count_step(int64_t* on_host) {
  ++*on_host;
  if (context().recording != nullptr) context().recording->note_count(on_host);
}

bool is_capturing() { return context().recording != nullptr && context().recording->capturing(); }

void refuse_capture(const char* why) {
  detail::require(!is_capturing(), "CudaGraph", "this step cannot be captured, though the one before could: ", why,
                  ". Make every step do the same, or do without the graph.");
  if (context().recording != nullptr) context().recording->note_obstacle(why);
}

namespace {

using Step = std::function<Tensor(const Tensors&)>;
using Listeners = std::set<Recording*>;  // those that hear of released blocks

/// A Recording that hears of releases while it lives, and of all else while it runs a step.
class Notes : public Recording {
 public:
  explicit Notes(uint64_t* values = nullptr) : Recording(values) { per_gpu<Listeners>().insert(this); }
  ~Notes() {
    const std::lock_guard lock(context_of(gpu_).mutex);
    per_gpu<Listeners>(gpu_).erase(this);
  }
  Notes(const Notes&) = delete;
  Notes& operator=(const Notes&) = delete;

  /// The main stream has all of the step's work when this returns, or throws.
  Tensor follow(const std::function<Tensor()>& step) {
    const auto leave = [] {
      context().recording = nullptr;
      catch_up();
    };
    context().recording = this;
    Tensor result;
    try {
      result = step();
    } catch (...) {
      leave();
      throw;
    }
    leave();
    note_end(result.defined() ? KernelAccess::address(result) : nullptr);
    return result;
  }

 private:
  Device gpu_ = device();
};

void copy_into(Tensor& to, const Tensor& from) {
  const seam::Walk walk{.rank = 1, .sizes = {from.size()}, .first = {1}, .second = {1}};
  spool::launch("copy", to, 0, &seam::Kernels::copy, walk, size_of(to.dtype()), input<void>(from), output<void>(to));
}

/// A step as a CUDA graph, with the memory that it works in.
class CapturedStep {
 public:
  /// Nothing runs until `launch`.
  CapturedStep(const Tensors& inputs, const Step& step) {
    for (const Tensor& input : inputs) inputs_.push_back(Tensor::empty(input.shape(), input.dtype(), device()));
    free_spare_segments();                      // so that the blocks that are free afterwards are the step's
    per_gpu<KeptWeights>().note_all_changed();  // so that the step refreshes its copies
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    cudaGraph_t graph = nullptr;
    try {
      result_ = notes_.follow([&] { return step(inputs_); });
    } catch (...) {
      cudaStreamEndCapture(stream(), &graph) == cudaSuccess ? cudaGraphDestroy(graph) : cudaGetLastError();
      per_gpu<KeptWeights>().note_all_changed();
      throw;
    }
    per_gpu<KeptWeights>().note_all_changed();
    check(cudaStreamEndCapture(stream(), &graph), "cudaStreamEndCapture");
    cudaGraphExec_t program = nullptr;
    const cudaError_t status = cudaGraphInstantiateWithFlags(&program, graph, 0);
    cudaGraphDestroy(graph);
    check(status, "cudaGraphInstantiate");
    program_ = {program, cudaGraphExecDestroy};
    workspace_ = hold_free_blocks();
  }

  /// Empty while a replay would be right.
  const std::string& obstacle() const { return notes_.obstacle(); }

  Tensor launch(const Tensors& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) copy_into(inputs_[i], inputs[i]);
    notes_.upload_values();
    catch_up();
    check(cudaGraphLaunch(program_.get(), stream()), "cudaGraphLaunch");
    per_gpu<KeptWeights>().note_all_changed();
    return result_.defined() ? result_.clone() : Tensor();
  }

  Tensor replay(const Tensors& inputs) {
    notes_.advance();
    return launch(inputs);
  }

 private:
  Scratch values_{8 * Recording::most_values};
  Notes notes_{values_.data<uint64_t>()};
  Tensors inputs_;
  Tensor result_;
  std::shared_ptr<CUgraphExec_st> program_;
  std::shared_ptr<void> workspace_;
};

}  // namespace

void note_release_for_graphs(Device device, const void* block) {
  for (Recording* recording : per_gpu<Listeners>(device)) recording->note_release(block);
}

}  // namespace spool::cuda

namespace spool {

/// It exists from a step that could have been captured, for as long as the steps are of that kind.
struct CudaGraph::State {
  explicit State(std::string rehearsed) : kind(std::move(rehearsed)) {}

  std::string kind;
  std::optional<cuda::CapturedStep> captured;
};

CudaGraph::CudaGraph() = default;
CudaGraph::~CudaGraph() = default;
void CudaGraph::reset() { state_.reset(); }

Tensor CudaGraph::run(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& step) {
  const Device device = inputs.empty() ? Device::current() : inputs[0].device();
  const auto there = [&](const Tensor& input) { return input.defined() && input.device() == device; };
  if (!device.is_cuda() || !std::all_of(inputs.begin(), inputs.end(), there) || current_profile != nullptr) {
    obstacle_ = current_profile != nullptr ? "it is being profiled" : "its inputs are not all on one GPU";
    return step(inputs);
  }
  const cuda::Lock gpu_lock(device);
  detail::require(cuda::context().recording == nullptr, "CudaGraph", "one graph's step cannot run another graph.");
  std::string kind = detail::text(device, current_precision());
  for (const Tensor& input : inputs) kind += detail::text(input.dtype(), input.shape());
  if (state_ && (state_->kind != kind || (state_->captured && !state_->captured->obstacle().empty()))) reset();

  if (!state_) {
    cuda::Notes rehearsal;
    Tensor result = rehearsal.follow([&] { return step(inputs); });
    obstacle_ = rehearsal.obstacle();
    if (obstacle_.empty()) state_ = std::make_unique<State>(std::move(kind));
    return result;
  }
  if (!state_->captured) return state_->captured.emplace(inputs, step).launch(inputs);
  ++replays_;
  return state_->captured->replay(inputs);
}

void detail::prevent_capture(Device device, const char* why) {
  if (!device.is_cuda()) return;
  const std::lock_guard lock(cuda::context_of(device).mutex);
  if (cuda::Recording* recording = cuda::context_of(device).recording) recording->note_obstacle(why);
}

}  // namespace spool

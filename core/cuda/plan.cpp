#include <spool/core/cuda/plan.hpp>

#include <algorithm>
#include <optional>
#include <spool/core/shape.hpp>
#include <utility>

namespace spool::cuda {

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  SPOOL_CALL(cudnnBackendCreateDescriptor, type, &raw);
  raw_ = {raw, SPOOL_FUNCTION(cudnnBackendDestroyDescriptor)};
}

Descriptor& Descriptor::set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  SPOOL_CALL(cudnnBackendSetAttribute, raw(), name, type, count, values);
  return *this;
}

Descriptor& Descriptor::set(Name name, const std::vector<int64_t>& numbers) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.data());
}

Descriptor& Descriptor::set(Name name, const Descriptor& part) {
  cudnnBackendDescriptor_t address = parts_.emplace_back(part).raw();
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &address);
}

Descriptor& Descriptor::finalize() {
  SPOOL_CALL(cudnnBackendFinalize, raw());
  return *this;
}

bool is_machine_fault(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED || status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = SPOOL_FUNCTION(cudnnBackendFinalize)(raw());
  if (is_machine_fault(status)) check(status, "cudnnBackendFinalize");
  return status == CUDNN_STATUS_SUCCESS;
}

int64_t Descriptor::get(Name name, cudnnBackendAttributeType_t type, int64_t most, void* values) const {
  int64_t count = 0;
  SPOOL_CALL(cudnnBackendGetAttribute, raw(), name, type, most, &count, values);
  return count;
}

namespace {

/// cuDNN wants the sizes in the order N, C, H, W whatever the layout.
Descriptor describe_tensor(int64_t id, cudnnDataType_t type, int64_t n, int64_t h, int64_t w, int64_t c) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, std::vector{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::vector<int64_t>{16})
      .finalize();
}

Descriptor describe_sliding(const seam::Window& w) {
  const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::vector<int64_t>{2})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {w.dilation_height, w.dilation_width})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {w.stride_height, w.stride_width})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {w.padding_height, w.padding_width})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {w.padding_height, w.padding_width})
      .finalize();
}

/// Each pass has its own names for the same things.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, sliding, alpha, beta;
};

// clang-format off
constexpr PassNames pass_names[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};
// clang-format on

Descriptor describe_graph(const ConvolutionPass& convolution, const Target& target) {
  const seam::Window& w = convolution.window;
  const PassNames& names = pass_names[static_cast<int>(convolution.pass)];
  const cudnnDataType_t type = convolution.precision == Precision::fp16   ? CUDNN_DATA_HALF
                               : convolution.precision == Precision::bf16 ? CUDNN_DATA_BFLOAT16
                                                                          : CUDNN_DATA_FLOAT;
  const float alpha = 1, beta = convolution.add ? 1 : 0;
  Descriptor operation(names.operation);
  operation.set(names.x, describe_tensor(tensor_ids[0], type, w.batch, w.height, w.width, w.channels))
      .set(names.w,
           describe_tensor(tensor_ids[1], type, w.filters, w.kernel_height, w.kernel_width, w.channels / w.groups))
      .set(names.y, describe_tensor(tensor_ids[2], type, w.batch, w.out_height, w.out_width, w.filters))
      .set(names.sliding, describe_sliding(w))
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1, &alpha)
      .set(names.beta, CUDNN_TYPE_FLOAT, 1, &beta)
      .finalize();
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  if (target.handle != nullptr) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &target.handle);
  return graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation).finalize();
}

/// The engines' configurations that a heuristic suggests, best first. They come finalized.
std::vector<Descriptor> suggest(const Descriptor& graph, const Target& target, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
#if CUDNN_VERSION >= 90800
  if (target.handle == nullptr) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.description);
#endif
  if (!heuristic.try_finalize()) return {};
  std::vector<cudnnBackendDescriptor_t> raw(
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
  if (raw.empty()) return {};
  std::vector<Descriptor> all;
  for (auto& address : raw) address = all.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw();
  const int64_t given =
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(raw), raw.data());
  return {all.begin(), all.begin() + std::min(given, std::ssize(all))};  // it may give fewer than it counted
}

std::optional<Plan> make_plan(const Descriptor& configuration, const ConvolutionPass& convolution, const Target& target,
                              bool repeatable) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t address = engine.raw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &address);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data()));
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::count(notes.begin(), notes.end(), note) > 0; };
  const bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);  // with float32 numbers, they mean TF32
  if ((tensor_cores && convolution.precision == Precision::fp32) ||
      (repeatable && has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) || has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
      has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
    return std::nullopt;
  }
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (target.handle != nullptr) plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &target.handle);
#if CUDNN_VERSION >= 90800
  if (target.handle == nullptr) plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.description);
#endif
  if (!plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).try_finalize()) return std::nullopt;
  int64_t workspace = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace);
  if (workspace > workspace_cap(convolution, target)) return std::nullopt;
  return Plan{plan, workspace, tensor_cores, false};
}

}  // namespace

std::array<int64_t, 3> ConvolutionPass::sizes() const {
  const seam::Window& w = window;
  return {w.batch * w.height * w.width * w.channels,
          w.filters * w.kernel_height * w.kernel_width * w.channels / w.groups,
          w.batch * w.out_height * w.out_width * w.filters};
}

Planned as_planned(const seam::Window& window, Pass pass) {
  Planned planned{window};
  seam::Window& w = planned.window;
  // A block is one stride long. The folded image has the padding in it.
  const auto fold = [](int64_t out_size, int64_t& size, int64_t& kernel, int64_t& stride, int64_t& padding) -> int64_t {
    if (stride == 1 || kernel < stride) return 1;
    kernel = seam::divide_up(kernel, stride);
    size = out_size + kernel - 1;
    padding = 0;
    return std::exchange(stride, 1);
  };
  if (pass != Pass::input_gradient && w.channels <= 4 && w.dilation_height * w.dilation_width * w.groups == 1) {
    planned.block_height = fold(w.out_height, w.height, w.kernel_height, w.stride_height, w.padding_height);
    planned.block_width = fold(w.out_width, w.width, w.kernel_width, w.stride_width, w.padding_width);
  }
  const int64_t unit = w.groups == 1 ? 8 : 1;
  w.channels = seam::round_up(planned.block_height * planned.block_width * w.channels, unit);
  w.filters = seam::round_up(w.filters, unit);
  const int64_t sample = std::max(w.height * w.width * w.channels, w.out_height * w.out_width * w.filters);
  w.batch = seam::divide_up(w.batch, seam::divide_up(w.batch, std::max<int64_t>(INT32_MAX / sample, 1)));
  return planned;
}

int64_t workspace_cap(const ConvolutionPass& convolution, const Target& target) {
  const auto [images, weights, output] = convolution.sizes();
  return detail::largest_workspace(
      convolution.precision, (images + weights + output) * size_of(stored_as(convolution.precision)), target.bytes);
}

std::vector<Plan> make_plans(const ConvolutionPass& convolution, const Target& target, PlanChoice choice) {
  const Descriptor graph = describe_graph(convolution, target);
  // The heuristic sometimes puts an engine without tensor cores first, even in 16 bits. With groups, that may be right.
  const bool narrow = stored_as(convolution.precision) != DType::float32 && convolution.window.groups == 1;
  std::vector<Plan> plans;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Plan> second_best;
    for (const Descriptor& configuration : suggest(graph, target, mode)) {
      std::optional<Plan> plan = make_plan(configuration, convolution, target, choice.repeatable);
      if (!plan) continue;
      plan->fallback = mode == CUDNN_HEUR_MODE_FALLBACK;
      (plan->tensor_cores || !narrow ? plans : second_best).push_back(*plan);
      if (plans.size() == choice.count) return plans;
    }
    for (const Plan& plan : second_best) {
      plans.push_back(plan);
      if (plans.size() == choice.count) return plans;
    }
  }
  const seam::Window& w = convolution.window;
  detail::require(!plans.empty(), "conv2d", "cuDNN has no ", convolution.precision, " algorithm for the input ",
                  Shape{w.batch, w.height, w.width, w.channels}, " and the weights ",
                  Shape{w.kernel_height, w.kernel_width, w.channels, w.filters}, " within ",
                  workspace_cap(convolution, target) >> 20,
                  " MiB of workspace. Try a smaller batch, or another precision.");
  return plans;
}

}  // namespace spool::cuda

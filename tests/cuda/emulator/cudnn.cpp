// cuDNN's graph API for one convolution, computed by a plain loop from what the descriptors say.
#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <spool/tests/cuda/emulator/numbers.hpp>
#include <utility>

namespace spool::emulator {
namespace {

using Name = cudnnBackendAttributeName_t;

/// The heuristic suggests these in order, so a careless choice gives changing bits, TF32, or a vast workspace.
struct Engine {
  bool repeatable, tensor_cores;
  int64_t workspace;
};
constexpr Engine engines[] = {{false, true, 0}, {true, true, int64_t{1} << 40}, {true, true, 131}, {true, false, 1000}};

struct Object {
  cudnnBackendDescriptorType_t type;
  std::map<Name, std::string> values = {};
  std::map<Name, std::shared_ptr<const Object>> parts = {};
  bool finalized = false;
  Engine engine = {};

  template <class T = int64_t>
  T value(Name name, size_t index = 0) const {
    T result;
    std::memcpy(&result, values.at(name).substr(index * sizeof(T), sizeof(T)).data(), sizeof(T));
    return result;
  }
  const Object& part(Name name) const { return *parts.at(name); }
};

Object& object(cudnnBackendDescriptor_t descriptor) { return *static_cast<Object*>(descriptor); }

/// An operand, as floats in the order (N, H, W, C).
struct Array {
  Numbers numbers{};
  int64_t n, c, h, w;
  std::vector<int64_t> offsets;
  std::vector<float> floats;

  Array(const Object& tensor, const Object& pack) {
    for (size_t i = 0; i < 3; ++i) {
      if (pack.value(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, i) == tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID))
        numbers.address = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, i);
    }
    if (!is_device_memory(numbers.address) ||
        reinterpret_cast<intptr_t>(numbers.address) % tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) != 0)
      catch_mistake("cuDNN was given an address that is not on the device, or not aligned as declared");
    const auto type = tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    numbers.type = type == CUDNN_DATA_FLOAT ? CUDA_R_32F : type == CUDNN_DATA_HALF ? CUDA_R_16F : CUDA_R_16BF;
    const auto size = [&](int axis) { return tensor.value(CUDNN_ATTR_TENSOR_DIMENSIONS, axis); };
    n = size(0), c = size(1), h = size(2), w = size(3);
    int64_t steps[4];
    for (int axis = 0; axis < 4; ++axis) steps[axis] = tensor.value(CUDNN_ATTR_TENSOR_STRIDES, axis);
    for (int64_t pixel = 0; pixel < n * h * w; ++pixel) {
      const int64_t first = pixel / (h * w) * steps[0] + pixel / w % h * steps[2] + pixel % w * steps[3];
      for (int64_t channel = 0; channel < c; ++channel) offsets.push_back(first + channel * steps[1]);
    }
    floats.resize(offsets.size());
  }

  float* at(int64_t image, int64_t y, int64_t x) { return floats.data() + ((image * h + y) * w + x) * c; }
};

struct Roles {
  Name x, w, y, sliding, alpha, beta;
};

// clang-format off
const std::map<cudnnBackendDescriptorType_t, Roles> roles_of{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}}};
// clang-format on

void add_multiple(float* to, float factor, const float* from, int64_t size) {
  for (int64_t i = 0; i < size; ++i) to[i] += factor * from[i];
}

void convolve(const Object& operation, const Engine& engine, const Object& pack) {
  const Roles& roles = roles_of.at(operation.type);
  Array x(operation.part(roles.x), pack);
  Array w(operation.part(roles.w), pack);
  Array y(operation.part(roles.y), pack);
  Array& result = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? y
                  : operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? x
                                                                                                   : w;
  for (Array* array : {&x, &w, &y}) {
    for (size_t i = 0; array != &result && i < array->floats.size(); ++i) {
      const float value = array->numbers.get(array->offsets[i]);
      array->floats[i] = engine.tensor_cores ? round_to_tf32(value) : value;
    }
  }
  const Object& sliding = operation.part(roles.sliding);
  const int64_t down = sliding.value(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 0),
                across = sliding.value(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1);
  const int64_t top = sliding.value(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0),
                left = sliding.value(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 1);
  const int64_t tall = sliding.value(CUDNN_ATTR_CONVOLUTION_DILATIONS, 0),
                wide = sliding.value(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1), groups = x.c / w.c;
  if (x.n != y.n || x.c % w.c != 0 || w.n != y.c || w.n % groups != 0 ||
      y.h != (x.h + 2 * top - (w.h - 1) * tall - 1) / down + 1 ||
      y.w != (x.w + 2 * left - (w.w - 1) * wide - 1) / across + 1)
    catch_mistake("a convolution's sizes do not fit");
  for (int64_t pixel = 0; pixel < y.n * y.h * y.w; ++pixel) {
    const int64_t image = pixel / (y.h * y.w), row = pixel / y.w % y.h, column = pixel % y.w;
    for (int64_t tap = 0; tap < w.h * w.w; ++tap) {
      const int64_t v = row * down - top + tap / w.w * tall, u = column * across - left + tap % w.w * wide;
      if (v < 0 || v >= x.h || u < 0 || u >= x.w) continue;
      float *out = y.at(image, row, column), *weights = w.at(0, tap / w.w, tap % w.w);
      for (int64_t filter = 0; filter < w.n; ++filter, weights += w.h * w.w * w.c) {
        float* in = x.at(image, v, u) + filter / (w.n / groups) * w.c;
        if (&result == &y) out[filter] += dot(in, weights, w.c);
        if (&result == &x) add_multiple(in, out[filter], weights, w.c);
        if (&result == &w) add_multiple(weights, out[filter], in, w.c);
      }
    }
  }
  static int calls = 0;
  const float alpha =
      operation.value<float>(roles.alpha) * (engine.repeatable ? 1 : 1 + 1e-7F * static_cast<float>(++calls % 17));
  // SPOOL_EMULATOR_BROKEN plays a library that ignores beta.
  const float beta = std::getenv("SPOOL_EMULATOR_BROKEN") != nullptr ? 0 : operation.value<float>(roles.beta);
  for (size_t i = 0; i < result.floats.size(); ++i)
    result.numbers.blend(result.offsets[i], alpha, result.floats[i], beta);
  if (engine.workspace > 0) std::memset(pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), -1, engine.workspace);
}

}  // namespace
}  // namespace spool::emulator

using namespace spool::emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "the emulator refuses"; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? CUDNN_MAJOR : 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Object{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &object(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return std::exchange(object(descriptor).finalized, true) ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name, cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  if (object(descriptor).finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Object& part = object(*static_cast<const cudnnBackendDescriptor_t*>(values));
    object(descriptor).parts[name] = std::make_shared<Object>(part);
    return part.finalized ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  }
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  object(descriptor).values[name].assign(static_cast<const char*>(values), count * (wide ? 8 : 4));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t most, int64_t* count,
                                       void* values) {
  const Object& asked = object(descriptor);
  if (!asked.finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  const auto* descriptors = static_cast<cudnnBackendDescriptor_t*>(values);
  auto* notes = static_cast<cudnnBackendNumericalNote_t*>(values);
  *count = 0;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    for (; *count < std::min<int64_t>(most, std::ssize(engines)); ++*count)
      object(descriptors[*count]) = {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}, asked.parts, true, engines[*count]};
    if (most == 0) *count = std::ssize(engines) + 1;  // the real one also counts more than it gives
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    object(descriptors[(*count)++]) = asked;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    if (asked.engine.tensor_cores) notes[(*count)++] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (!asked.engine.repeatable) notes[(*count)++] = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    static_cast<int64_t*>(values)[(*count)++] = asked.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine.workspace;
  } else {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  if (!object(plan).finalized || !object(pack).finalized) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  if (std::exchange(refuse_next_execution, false)) return CUDNN_STATUS_EXECUTION_FAILED;
  enqueue_launch(handle->stream, [configuration = object(plan).part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG),
                                  pack = object(pack)] {
    convolve(configuration.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS),
             configuration.engine, pack);
  });
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

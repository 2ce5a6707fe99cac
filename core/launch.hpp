// Private: the one way from tensors to a kernel. It checks devices and dtypes, and feeds the profile.
#pragma once

#include <spool/core/cuda/backend.hpp>
#include <spool/core/memory_guard.hpp>
#include <spool/core/profile.hpp>
#include <spool/core/seam.hpp>
#include <spool/core/tensor.hpp>

namespace spool {

struct KernelAccess {
  static void* address(const Tensor& tensor) { return tensor.address(); }
  static void mark_changed(Tensor& tensor) { tensor.mark_changed(); }
};

inline thread_local Profile* current_profile = nullptr;
inline thread_local int64_t operand_bytes = 0;  // of the operands whose addresses were taken since the last launch
void run_profiled(const char* op, const Tensor& result, double flops, const std::function<void()>& run);

/// In place of a type: float32 or, on a GPU, 16 bits. The kernel takes a seam::In or a seam::Out.
struct AnyFloat;

/// A tensor on its way into a kernel that takes a `T*`. Null stands for an operand that is left out.
template <class T>
struct Operand {
  const Tensor* tensor;
  int64_t traffic = tensor != nullptr ? tensor->bytes() : 0;

  /// For the profile, where a kernel moves more or fewer bytes than the tensor has.
  Operand moving(int64_t bytes) const { return {tensor, bytes}; }

  auto address(const char* op, Device device) const {
    if constexpr (std::is_same_v<const T, const AnyFloat>) {
      using Numbers = std::conditional_t<std::is_const_v<T>, seam::In, seam::Out>;
      if (tensor == nullptr) return Numbers{};
      const DType dtype = device != Device::cpu() && is_float(tensor->dtype()) ? tensor->dtype() : DType::float32;
      return Numbers{checked(op, device, dtype), dtype};
    } else if constexpr (std::is_void_v<T>) {
      return static_cast<T*>(tensor == nullptr ? nullptr : checked(op, device, tensor->dtype()));
    } else {
      return static_cast<T*>(tensor == nullptr ? nullptr : checked(op, device, dtype_of<std::remove_const_t<T>>()));
    }
  }

  void* checked(const char* op, Device device, DType wanted) const {
    detail::require(tensor->device() == device, op, "one tensor is on ", device, " and another, ", tensor->shape(),
                    ", on ", tensor->device(), ". Move them to one device with to().");
    detail::require(tensor->dtype() == wanted, op, "the tensor ", tensor->shape(), " holds ", tensor->dtype(), ", but ",
                    wanted, " is needed. Convert it with to(DType::", wanted, ").");
    operand_bytes += traffic;
    void* numbers = KernelAccess::address(*tensor);
    if (device.is_cuda()) cuda::announce(device, numbers, std::is_const_v<T> ? cuda::Use::read : cuda::Use::write);
    return numbers;
  }
};

template <class T = AnyFloat>
Operand<const T> input(const Tensor& tensor) {
  return {&tensor};
}

template <class T = AnyFloat>
Operand<const T> optional_input(const Tensor& tensor) {
  return {tensor.defined() ? &tensor : nullptr};
}

/// An undefined tensor is an output that is not wanted.
template <class T = AnyFloat>
Operand<T> output(Tensor& tensor) {
  if (!tensor.defined()) return {nullptr};
  KernelAccess::mark_changed(tensor);
  return {&tensor};
}

/// An output that the kernel reads too.
template <class T = AnyFloat>
Operand<T> updated(Tensor& tensor) {
  return output<T>(tensor).moving(2 * tensor.bytes());
}

/// Runs a kernel on the device of `result`, with each Operand turned into its address. On `meta` nothing runs.
template <class Kernel, class... Arguments>
void launch(const char* op, const Tensor& result, double flops, Kernel seam::Kernels::*kernel,
            const Arguments&... arguments) {
  const Device device = result.device();
  detail::flops_so_far += flops;
  const auto resolve = [&](const auto& argument) -> decltype(auto) {
    if constexpr (requires { argument.address(op, device); }) {
      return argument.address(op, device);
    } else {
      return argument;
    }
  };
  const auto run = [&](const auto&... resolved) {
    if (result.size() == 0 || device == Device::meta()) return;
    if (device == Device::cpu()) return (seam::cpu_kernels().*kernel)(resolved...);
    const cuda::Turn turn(device);
    (cuda::kernels().*kernel)(resolved...);
  };
  const auto resolve_and_run = [&] { run(resolve(arguments)...); };
  current_profile == nullptr ? resolve_and_run() : run_profiled(op, result, flops, resolve_and_run);
  operand_bytes = 0;
}

}  // namespace spool

// Private: the one way from tensors to a kernel. It checks devices and dtypes, and feeds the profile.
#pragma once

#include <chrono>
#include <spool/core/profile.hpp>
#include <spool/core/seam.hpp>
#include <spool/core/tensor.hpp>

namespace spool {

struct KernelAccess {
  static void* address(const Tensor& tensor) { return tensor.address(); }
  static void mark_changed(Tensor& tensor) { tensor.mark_changed(); }
};

/// A tensor on its way into a kernel that takes a `T*`. Null stands for an operand that is left out.
template <class T>
struct Operand {
  const Tensor* tensor;

  T* address(const char* op, Device device) const {
    if (tensor == nullptr) return nullptr;
    detail::require(tensor->device() == device, op, "one tensor is on ", device, " and another, ", tensor->shape(),
                    ", on ", tensor->device(), ". Move them to one device with to().");
    if constexpr (!std::is_void_v<T>) {
      constexpr DType wanted = dtype_of<std::remove_const_t<T>>();
      detail::require(tensor->dtype() == wanted, op, "the tensor ", tensor->shape(), " holds ", tensor->dtype(),
                      ", but ", wanted, " is needed. Convert it with to(DType::", wanted, ").");
    }
    return static_cast<T*>(KernelAccess::address(*tensor));
  }
};

template <class T = float>
Operand<const T> input(const Tensor& tensor) {
  return {&tensor};
}

template <class T = float>
Operand<const T> optional_input(const Tensor& tensor) {
  return {tensor.defined() ? &tensor : nullptr};
}

/// An undefined tensor is an output that is not wanted.
template <class T = float>
Operand<T> output(Tensor& tensor) {
  if (!tensor.defined()) return {nullptr};
  KernelAccess::mark_changed(tensor);
  return {&tensor};
}

/// Runs a kernel on the device of `result`, with each Operand turned into its address. On `meta` nothing runs.
template <class Kernel, class... Arguments>
void launch(const char* op, const Tensor& result, double flops, Kernel seam::Kernels::*kernel,
            const Arguments&... arguments) {
  const Device device = result.device();
  const auto resolve = [&](const auto& argument) -> decltype(auto) {
    if constexpr (requires { argument.address(op, device); }) {
      return argument.address(op, device);
    } else {
      return argument;
    }
  };
  const auto run = [&](const auto&... resolved) {
    if (device == Device::cpu() && result.size() > 0) (seam::cpu_kernels().*kernel)(resolved...);
  };
  Profile* profile = Profile::current();
  if (profile == nullptr) return run(resolve(arguments)...);
  const auto start = std::chrono::steady_clock::now();
  run(resolve(arguments)...);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  profile->entries.push_back({op, std::string(detail::InLayer::current()), result.shape(), flops, time.count()});
}

}  // namespace spool

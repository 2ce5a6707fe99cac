// Private: the one way from tensors to a kernel. It checks devices and dtypes, and feeds the profile.
#pragma once

#include <spool/core/backend/backend.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <spool/core/profile.hpp>
#include <spool/core/tensor.hpp>

namespace spool {

struct KernelAccess {
  static void* address(const Tensor& tensor) { return tensor.address(); }
  static void mark_changed(Tensor& tensor) { tensor.mark_changed(); }
  /// Null, unless `pack_once` was called for it.
  static cpu::KeptPanels* kept_panels(const Tensor& tensor);
  static void keep_panels(const Tensor& tensor);
  /// Frees all but the panels.
  static void drop_values(const Tensor& tensor);
  static bool lacks_values(const Tensor& tensor);
};

inline thread_local Profile* current_profile = nullptr;

/// In place of a type: float32 or 16 bits. The kernel takes a seam::In or a seam::Out.
struct AnyFloat;

/// A tensor on its way into a kernel that takes a `T*`. Null stands for an operand that is left out.
template <class T>
struct Operand {
  const Tensor* tensor;
  int64_t traffic = tensor != nullptr ? tensor->bytes() : 0;
  int64_t offset = 0;

  /// For the profile, where a kernel moves more or fewer bytes than the tensor has.
  Operand moving(int64_t bytes) const { return {tensor, bytes, offset}; }
  /// From this many elements into the tensor on.
  Operand from(int64_t element) const { return {tensor, traffic, element}; }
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

/// One run of a kernel, on the device of `result`. A kernel whose arguments are all operands or plain values needs only
/// `launch`, below. One that takes a struct with addresses in it gets those from here first.
class Launch {
 public:
  Launch(const char* op, const Tensor& result) : op_(op), result_(result) {}

  /// A pointer, or for AnyFloat a seam::In or a seam::Out.
  template <class T>
  auto address(const Operand<T>& operand) {
    const DType own = operand.tensor != nullptr ? operand.tensor->dtype() : DType::float32;
    if constexpr (std::is_same_v<const T, const AnyFloat>) {
      const DType dtype = backend_.taken_as(own);
      return std::conditional_t<std::is_const_v<T>, seam::In, seam::Out>{checked(operand, dtype), dtype};
    } else if constexpr (std::is_void_v<T>) {
      return static_cast<T*>(checked(operand, own));
    } else {
      return static_cast<T*>(checked(operand, dtype_of<std::remove_const_t<T>>()));
    }
  }

  /// Each Operand is turned into its address. On `meta` nothing runs.
  template <class Kernel, class... Arguments>
  void run(double flops, Kernel seam::Kernels::*kernel, const Arguments&... arguments) {
    detail::flops_so_far += flops;
    run_resolved(flops, kernel, resolve(arguments)...);
  }

 private:
  template <class T>
  void* checked(const Operand<T>& operand, DType wanted) {
    const Tensor* tensor = operand.tensor;
    if (tensor == nullptr) return nullptr;
    detail::require(tensor->device() == device_, op_, "one tensor is on ", device_, " and another, ", tensor->shape(),
                    ", on ", tensor->device(), ". Move them to one device with to().");
    detail::require(tensor->dtype() == wanted, op_, "the tensor ", tensor->shape(), " holds ", tensor->dtype(),
                    ", but ", wanted, " is needed. Convert it with to(DType::", wanted, ").");
    bytes_ += operand.traffic;
    auto* numbers = static_cast<std::byte*>(KernelAccess::address(*tensor));
    backend_.announce(device_, numbers, std::is_const_v<T> ? seam::Use::read : seam::Use::write);
    return numbers == nullptr || operand.offset == 0 ? numbers : numbers + operand.offset * size_of(wanted);
  }

  template <class Argument>
  decltype(auto) resolve(const Argument& argument) {
    if constexpr (requires { address(argument); }) {
      return address(argument);
    } else {
      return argument;
    }
  }

  template <class Kernel, class... Arguments>
  void run_resolved(double flops, Kernel seam::Kernels::*kernel, const Arguments&... arguments) const {
    const auto call = [&](const seam::Kernels& kernels) { (kernels.*kernel)(arguments...); };
    const auto run = [&] {
      if (result_.size() > 0) backend_.run(device_, std::cref(call));
    };
    current_profile == nullptr ? run() : profile(flops, run);
  }

  void profile(double flops, const std::function<void()>& run) const;

  const char* op_;
  const Tensor& result_;
  Device device_ = result_.device();
  const seam::Backend& backend_ = seam::backend_of(device_);
  int64_t bytes_ = 0;  // that the operands make the kernel move
};

template <class Kernel, class... Arguments>
void launch(const char* op, const Tensor& result, double flops, Kernel seam::Kernels::*kernel,
            const Arguments&... arguments) {
  Launch(op, result).run(flops, kernel, arguments...);
}

}  // namespace spool

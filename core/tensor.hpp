// Tensor: a shared handle to a contiguous block of numbers.
#pragma once

#include <algorithm>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <spool/core/precision.hpp>
#include <spool/core/shape.hpp>
#include <vector>

namespace spool {

class Tensor;

namespace detail {
/// Which numbers a tensor refers to, and how many handles do.
struct Sharing {
  const void* storage;
  int64_t handles;
};
Sharing sharing(const Tensor& tensor);

/// `to(device)` in two halves. This call does the host's copying, and may be made by any thread at any time. The
/// result makes the tensor, and queues the transfer.
std::function<Tensor()> prepare_transfer(const Tensor& tensor, Device device);

/// Lets the CPU keep these weights in the layouts that its products read, until they change. That takes their memory
/// again or more, so it is for inference.
void pack_once(const Tensor& weights);
/// Packs a dense layer's weights in int8, and frees their floats. Any use but `dense` in int8 is then an Error.
void keep_only_int8(const Tensor& weights);
}  // namespace detail

/// Copies of a Tensor, and its reshapes, share their numbers. So does a `to`, `broadcast_to` or `sum_to` that has
/// nothing to change. Every other function returns new ones.
class Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;

  /// Uninitialised numbers.
  static Tensor empty(const Shape& shape, DType dtype = DType::float32, Device device = Device::current());
  static Tensor zeros(const Shape& shape, DType dtype = DType::float32, Device device = Device::current());
  static Tensor full(const Shape& shape, float value, Device device = Device::current());

  /// A copy of `values`, in row-major order, on the CPU.
  template <class T = float>
  static Tensor from(const Shape& shape, const std::vector<T>& values) {
    Tensor result = empty(shape, dtype_of<T>(), Device::cpu());
    detail::require(result.size() == std::ssize(values), "Tensor::from", "the shape ", shape, " holds ", result.size(),
                    " values, not ", values.size(), ".");
    std::copy(values.begin(), values.end(), result.mutable_data<T>());
    return result;
  }

  bool defined() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t size() const { return shape_.elements(); }
  int64_t bytes() const { return size() * size_of(dtype_); }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }

  /// The numbers of a CPU tensor, whose dtype must match T; `void` matches any.
  template <class T = float>
  const T* data() const {
    if constexpr (!std::is_void_v<T>) require_dtype(dtype_of<T>());
    return static_cast<const T*>(host_address());
  }

  /// The same, for writing. Each call counts as a change, so that a tape can tell that a saved tensor is stale.
  template <class T = float>
  T* mutable_data() {
    T* numbers = const_cast<T*>(data<T>());
    mark_changed();
    return numbers;
  }

  template <class T = float>
  std::vector<T> to_vector() const {
    const Tensor host = to(Device::cpu()).to(dtype_of<T>());
    return {host.data<T>(), host.data<T>() + size()};
  }

  /// The value of a tensor of one element.
  template <class T = float>
  T item() const {
    detail::require(defined() && size() == 1, "item", "the tensor ", shape_, " is not a single number.");
    return to_vector<T>()[0];
  }
  /// The same, later: the function waits only for the GPU's work up to now, so the GPU need never run dry.
  std::function<float()> item_later() const;

  /// The same numbers under another shape; one size may be -1, for what is left.
  Tensor reshape(Shape shape) const;
  Tensor clone() const;
  /// This tensor if it is there, or of that dtype, already; else a copy. A copy to a GPU waits for nothing. Integers
  /// saturate, and NaN becomes 0.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;

  /// How often the numbers were changed in place.
  int64_t version() const;
  /// Whether no other handle shares the numbers, so that they may be overwritten unseen.
  bool unique() const { return storage_.use_count() == 1; }

 private:
  friend struct KernelAccess;
  friend detail::Sharing detail::sharing(const Tensor& tensor);
  struct Storage;

  void require_dtype(DType dtype) const;
  void* address() const;
  const void* host_address() const;
  void mark_changed();

  std::shared_ptr<Storage> storage_;
  Shape shape_;
  DType dtype_ = DType::float32;
  Device device_ = Device::cpu();
};

/// The numbers in nested brackets, then the dtype, shape and device. Of over 1,000, each axis shows its first and
/// last 3.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

/// The values of an op's inputs, or of its outputs.
using Tensors = std::vector<Tensor>;

/// The state of a module, an optimizer, a loader or a generator.
using NamedTensors = std::map<std::string, Tensor>;

namespace detail {
/// `state[name]`, which must be there with this shape; `owner` opens the error message.
const Tensor& state_entry(std::string_view owner, const NamedTensors& state, const std::string& name,
                          const Shape& shape);
}  // namespace detail

}  // namespace spool

#include <spool/core/tensor.hpp>

#include <Eigen/Core>
#include <cstring>
#include <limits>
#include <spool/core/allocator.hpp>
#include <spool/core/launch.hpp>

namespace spool {

using detail::require;

struct Tensor::Storage {
  Storage(int64_t bytes, Device device) : memory(bytes, device) {}
  detail::Memory memory;
  int64_t version = 0;
};

namespace {

/// Calls `visitor` with a value of the C++ type of `dtype`.
template <class Visitor>
auto visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::float16: return visitor(Eigen::half());
    case DType::bfloat16: return visitor(Eigen::bfloat16());
    case DType::float64: return visitor(double{});
    case DType::int32: return visitor(int32_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::uint8: return visitor(uint8_t{});
    default: return visitor(float{});
  }
}

/// Integers saturate, and NaN becomes 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_integral_v<To>) {
    const auto wide = static_cast<double>(value);
    if (std::isnan(wide)) return 0;
    if (wide <= static_cast<double>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (wide >= static_cast<double>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    return static_cast<To>(wide);
  } else if constexpr (std::is_same_v<To, double>) {
    return static_cast<double>(value);
  } else {
    return static_cast<To>(static_cast<float>(value));
  }
}

}  // namespace

std::string to_string(DType dtype) {
  constexpr std::array names{"float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8"};
  return names.at(static_cast<size_t>(dtype));
}

int64_t size_of(DType dtype) {
  return visit(dtype, [](auto value) { return static_cast<int64_t>(sizeof value); });
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  double bytes = static_cast<double>(size_of(dtype));
  for (const int64_t size : shape) {
    require(size >= 0, "tensor", "the shape ", shape, " has a negative size.");
    bytes *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (bytes > 0x1p50) throw OutOfMemory(detail::text("out of memory: a tensor of shape ", shape, " is over 1 PiB."));
  Tensor result;
  result.shape_ = shape;
  result.dtype_ = dtype;
  result.device_ = device;
  result.storage_ = std::make_shared<Storage>(result.bytes(), device);
  return result;
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, Device device) {
  if (dtype == DType::float32) return full(shape, 0, device);
  Tensor result = empty(shape, dtype, device);
  if (device == Device::cpu()) std::memset(result.address(), 0, result.bytes());
  return result;
}

Tensor Tensor::full(const Shape& shape, float value, Device device) {
  Tensor result = empty(shape, DType::float32, device);
  launch("fill", result, 0, &seam::Kernels::fill, output(result), result.size(), value);
  return result;
}

float Tensor::item() const {
  require(defined() && size() == 1, "item", "the tensor ", shape_, " is not a single number.");
  return to_vector()[0];
}

Tensor Tensor::reshape(Shape shape) const {
  const Shape asked = shape;
  double known = 1;
  int open = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == -1 && open < 0) {
      open = axis;
    } else {
      require(shape[axis] >= 0, "reshape", "in ", asked, ", only one size may be -1 and none below.");
      known *= static_cast<double>(shape[axis]);
    }
  }
  if (open >= 0) {
    shape[open] = known > 0 ? static_cast<int64_t>(static_cast<double>(size()) / known) : 0;
    known *= static_cast<double>(shape[open]);
  }
  require(known == static_cast<double>(size()), "reshape", "the ", size(), " values of ", shape_, " do not fill ",
          asked, ".");
  Tensor result = *this;
  result.shape_ = shape;
  return result;
}

Tensor Tensor::clone() const {
  Tensor result = empty(shape_, dtype_, device_);
  const seam::Walk walk{.rank = 1, .sizes = {size()}, .first = {1}, .second = {1}};
  launch("copy", result, 0, &seam::Kernels::copy, walk, size_of(dtype_), input<void>(*this), output<void>(result));
  return result;
}

Tensor Tensor::to(Device device) const {
  if (device == device_) return *this;
  require(device == Device::meta(), "to", "a tensor on the meta device has no values to move.");
  return empty(shape_, dtype_, device);
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = empty(shape_, dtype, device_);
  if (device_ == Device::meta()) return result;
  visit(dtype_, [&]<class From>(From) {
    visit(dtype, [&]<class To>(To) {
      const auto* from = static_cast<const From*>(address());
      std::transform(from, from + size(), static_cast<To*>(result.address()), convert<To, From>);
    });
  });
  return result;
}

int64_t Tensor::version() const { return storage_ ? storage_->version : 0; }
void Tensor::mark_changed() { ++storage_->version; }

void Tensor::require_dtype(DType dtype) const {
  require(dtype == dtype_, "tensor", shape_, " holds ", dtype_, ", not ", dtype, ". Convert it with to(DType).");
}

void* Tensor::address() const {
  require(defined(), "tensor", "it is undefined: it was never given a value, or was moved from.");
  return storage_->memory.address();
}

const void* Tensor::host_address() const {
  require(device_ == Device::cpu(), "tensor", shape_, " is on the ", device_, " device; only CPU tensors can be read.");
  return address();
}

const Tensor& detail::state_entry(std::string_view owner, const NamedTensors& state, const std::string& name,
                                  const Shape& shape) {
  const auto entry = state.find(name);
  require(entry != state.end(), owner, "the state has no '", name, "'.");
  require(entry->second.shape() == shape, owner, "'", name, "' is ", entry->second.shape(), ", not ", shape, ".");
  return entry->second;
}

}  // namespace spool

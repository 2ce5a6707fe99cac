#include <spool/core/tensor.hpp>

#include <optional>
#include <spool/core/backend/launch.hpp>
#include <spool/core/memory/allocator.hpp>
#include <spool/core/memory/kept_panels.hpp>

namespace spool {

using detail::require;

struct Tensor::Storage {
  Storage(int64_t bytes, Device device) : memory(std::in_place, bytes, device, detail::Memory::Use::tensor) {}
  std::optional<detail::Memory> memory;  // gone, if the panels are all that is kept
  int64_t version = 0;
  std::unique_ptr<cpu::KeptPanels> panels;
};

std::string to_string(DType dtype) {
  constexpr std::array names{"float32", "float16", "bfloat16", "float64", "int32", "int64", "uint8"};
  return names.at(static_cast<size_t>(dtype));
}

int64_t size_of(DType dtype) { return std::array{4, 2, 2, 8, 4, 8, 1}.at(static_cast<size_t>(dtype)); }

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
  Tensor result = empty(shape, dtype, device);
  launch("clear", result, 0, &seam::Kernels::clear, output<void>(result), result.bytes());
  return result;
}

Tensor Tensor::full(const Shape& shape, float value, Device device) {
  Tensor result = empty(shape, DType::float32, device);
  launch("fill", result, 0, &seam::Kernels::fill, output<float>(result), result.size(), value);
  return result;
}

std::function<float()> Tensor::item_later() const {
  const auto download = seam::backend_of(device_).download_later;
  if (download == nullptr || size() != 1) return [value = item()] { return value; };
  return download(device_, static_cast<const float*>(to(DType::float32).address()));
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
  const seam::Backend &from = seam::backend_of(device_), &onto = seam::backend_of(device);
  require(from.has_values, "to", "a tensor on the meta device has no values to move.");
  Tensor result = empty(shape_, dtype_, device);
  if (onto.upload != nullptr) {
    onto.upload(device, to(Device::cpu()).address(), result.address(), bytes());
  } else if (onto.has_values) {
    from.download(device_, address(), result.address(), bytes());
  }
  return result;
}

std::function<Tensor()> detail::prepare_transfer(const Tensor& tensor, Device device) {
  const auto prepare = seam::backend_of(device).prepare_upload;
  const auto upload = prepare != nullptr ? prepare(device, tensor.data<void>(), tensor.bytes()) : nullptr;
  if (!upload) return [=] { return tensor.to(device); };
  return [upload, shape = tensor.shape(), dtype = tensor.dtype(), device] {
    Tensor result = Tensor::empty(shape, dtype, device);
    upload(KernelAccess::address(result));
    return result;
  };
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = empty(shape_, dtype, device_);
  launch("convert", result, 0, &seam::Kernels::convert, size(), dtype_, input<void>(*this), dtype,
         output<void>(result));
  return result;
}

detail::Sharing detail::sharing(const Tensor& tensor) { return {tensor.storage_.get(), tensor.storage_.use_count()}; }

int64_t Tensor::version() const { return storage_ ? storage_->version : 0; }
void Tensor::mark_changed() {
  ++storage_->version;
  if (storage_->panels) storage_->panels->clear();
}

cpu::KeptPanels* KernelAccess::kept_panels(const Tensor& tensor) {
  return tensor.defined() ? tensor.storage_->panels.get() : nullptr;
}
void KernelAccess::keep_panels(const Tensor& tensor) {
  if (kept_panels(tensor) == nullptr) tensor.storage_->panels = std::make_unique<cpu::KeptPanels>();
}
void KernelAccess::drop_values(const Tensor& tensor) { tensor.storage_->memory.reset(); }
bool KernelAccess::lacks_values(const Tensor& tensor) { return !tensor.storage_->memory; }
void detail::pack_once(const Tensor& weights) {
  if (weights.defined() && weights.device() == Device::cpu() && weights.dtype() == DType::float32)
    KernelAccess::keep_panels(weights);
}

void Tensor::require_dtype(DType dtype) const {
  require(dtype == dtype_, "tensor", shape_, " holds ", dtype_, ", not ", dtype, ". Convert it with to(DType).");
}

void* Tensor::address() const {
  require(defined(), "tensor", "it is undefined: it was never given a value, or was moved from.");
  if (!storage_->memory) detail::fail("tensor", shape_, " is kept only in int8, for a dense layer.");
  return storage_->memory->address();
}

const void* Tensor::host_address() const {
  require(device_ == Device::cpu(), "tensor", shape_, " is on the ", device_,
          " device; only CPU tensors can be read. Move it with to(Device::cpu()).");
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

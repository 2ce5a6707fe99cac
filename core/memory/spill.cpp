// Where tensors wait when a memory budget moves them off their device.
#include <cmath>
#include <future>
#include <spool/core/backend/launch.hpp>
#include <spool/core/backend/system.hpp>
#include <spool/core/io/scratch.hpp>
#include <spool/core/memory/memory_guard.hpp>
#include <utility>

namespace spool::detail {

namespace {

class Copy : public Spilled {
 public:
  /// Starts to fill an address, and returns what completes that.
  using Fill = std::function<std::function<void()>(void*)>;

  Copy(const Tensor& original, Fill fill)
      : shape_(original.shape()), dtype_(original.dtype()), device_(original.device()), fill_(std::move(fill)) {}
  ~Copy() override {
    try {
      if (complete_) complete_();  // before the tensor's memory is used again
    } catch (...) {                // NOLINT(bugprone-empty-catch): nobody will read the numbers
    }
  }

  void prefetch() override {
    if (prefetched()) return;
    Tensor fresh = Tensor::empty(shape_, dtype_, device_);
    complete_ = fill_(KernelAccess::address(fresh));
    arriving_ = std::move(fresh);
  }

  bool prefetched() const override { return arriving_.defined(); }

  Tensor fetch() override {
    prefetch();
    Tensor tensor = std::exchange(arriving_, {});
    std::exchange(complete_, {})();
    return tensor;
  }

 private:
  Shape shape_;
  DType dtype_;
  Device device_;
  Fill fill_;
  Tensor arriving_;
  std::function<void()> complete_;
};

}  // namespace

// The file only grows: it lasts one step, in which a tensor is written once at most.
SpillSpace::SpillSpace(const std::string& folder) {
  if (folder.empty()) return;
  require(!is_in_memory(folder), folder,
          "this folder is itself in memory, so spilling there saves none. Choose one on a disk.");
  file_ = std::make_shared<ScratchFile>(folder, "spill folder");
}

// A solid-state disk beside main memory, and PCIe beside a GPU's memory.
double SpillSpace::relative_cost(Device device) const {
  const seam::Backend& backend = seam::backend_of(device);
  return backend.park != nullptr ? 100 : file_ && backend.has_values ? 40 : INFINITY;
}

std::unique_ptr<Spilled> SpillSpace::put(const Tensor& tensor) const {
  const void* from = KernelAccess::address(tensor);
  const int64_t bytes = tensor.bytes();
  const Device device = tensor.device();
  if (const seam::Backend& backend = seam::backend_of(device); backend.park != nullptr) {
    const std::shared_ptr<void> pinned = backend.park(device, from, bytes);
    if (!pinned) return nullptr;
    return std::make_unique<Copy>(tensor,
                                  [=, &backend](void* to) { return backend.unpark(device, pinned.get(), to, bytes); });
  }
  return std::make_unique<Copy>(tensor, [file = file_, offset = file_->append(from, bytes), bytes](void* to) {
    return
        [reading = std::async(std::launch::async, [=] { file->read(offset, to, bytes); }).share()] { reading.get(); };
  });
}

}  // namespace spool::detail

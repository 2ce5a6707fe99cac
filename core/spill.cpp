// Where tensors wait when a memory budget moves them off their device.
#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <future>
#include <spool/core/launch.hpp>
#include <spool/core/memory_guard.hpp>
#include <spool/core/system.hpp>

namespace spool::detail {

/// It only grows: it lasts one step, in which a tensor is written once at most.
class SpillSpace::File {
 public:
  explicit File(const std::string& folder) : folder_(folder) {
    require(!is_in_memory(folder), folder,
            "this folder is itself in memory, so spilling there saves none. Choose one on a disk.");
    descriptor_ = open_nameless_file(folder);
    require(descriptor_ >= 0, folder, "cannot spill there: ", std::generic_category().message(errno), ".");
  }
  ~File() { close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int64_t append(const void* from, int64_t bytes) {
    move_all(bytes, [&](int64_t done) {
      return pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done, size_ + done);
    });
    return std::exchange(size_, size_ + bytes);
  }

  void read(int64_t offset, void* to, int64_t bytes) const {
    move_all(bytes, [&](int64_t done) {
      return pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    });
  }

 private:
  void move_all(int64_t bytes, const std::function<int64_t(int64_t)>& move_some) const {
    for (int64_t done = 0; done < bytes;) {
      const int64_t moved = move_some(done);
      done += std::max<int64_t>(moved, 0);
      if (moved > 0 || (moved < 0 && errno == EINTR)) continue;
      const int cause = moved < 0 ? errno : EIO;
      const bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
      throw std::system_error(cause, std::generic_category(),
                              full ? text("the spill folder ", folder_, " is full after ", size_ >> 20,
                                          " MiB. Free some space, choose another, or do without")
                                   : "cannot use the spill folder " + folder_);
    }
  }

  std::string folder_;
  int descriptor_;
  int64_t size_ = 0;
};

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

SpillSpace::SpillSpace(const std::string& folder) : file_(folder.empty() ? nullptr : std::make_shared<File>(folder)) {}

// A solid-state disk beside main memory, and PCIe beside a GPU's memory.
double SpillSpace::relative_cost(Device device) const {
  return device.is_cuda() ? 100 : file_ && device == Device::cpu() ? 40 : INFINITY;
}

std::unique_ptr<Spilled> SpillSpace::put(const Tensor& tensor) const {
  const void* from = KernelAccess::address(tensor);
  const int64_t bytes = tensor.bytes();
  if (const Device device = tensor.device(); device.is_cuda()) {
    const std::shared_ptr<void> pinned = cuda::park(device, from, bytes);
    if (!pinned) return nullptr;
    return std::make_unique<Copy>(tensor, [=](void* to) { return cuda::unpark(device, pinned.get(), to, bytes); });
  }
  return std::make_unique<Copy>(tensor, [file = file_, offset = file_->append(from, bytes), bytes](void* to) {
    return
        [reading = std::async(std::launch::async, [=] { file->read(offset, to, bytes); }).share()] { reading.get(); };
  });
}

}  // namespace spool::detail

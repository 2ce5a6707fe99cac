// Private: the memory behind tensors and the kernels' scratch space.
#pragma once

#include <cstdint>
#include <spool/core/device.hpp>

namespace spool::detail {

/// Uninitialised bytes, aligned to 64, that go back to the cache on destruction. On `meta` they are only counted.
class Memory {
 public:
  enum class Use { tensor, scratch };

  Memory(int64_t bytes, Device device, Use use);
  explicit Memory(int64_t bytes);  // scratch space on the CPU
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  void* address() const;

 private:
  void* address_ = nullptr;
  int64_t bytes_;
  Device device_;
  bool budgeted_;
};

}  // namespace spool::detail

// Private: the free space of a caching allocator, on any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>

namespace spool::detail {

/// Blocks are cut by best fit, and merged with their free neighbours when they return. Their memory is never touched.
class FreeBlocks {
 public:
  /// Null if no block is large enough.
  std::byte* take(int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, nullptr});
    if (best == by_size_.end()) return nullptr;
    const auto [size, address] = *best;
    erase(address);
    if (size > bytes) insert(address + bytes, size - bytes);
    return address;
  }

  /// Takes just this block, if it is free.
  bool take_exactly(std::byte* address, int64_t bytes) {
    return by_size_.contains({bytes, address}) && erase(address) > 0;
  }

  void give(std::byte* address, int64_t bytes) {
    if (by_address_.contains(address + bytes)) bytes += erase(address + bytes);
    if (std::byte* before = ending_at(address)) {
      bytes += erase(before);
      address = before;
    }
    insert(address, bytes);
  }

  /// By address, with their sizes.
  const std::map<std::byte*, int64_t>& all() const { return by_address_; }
  int64_t bytes() const { return bytes_; }

 private:
  /// The free block that ends at `address`, or null.
  std::byte* ending_at(std::byte* address) const {
    auto block = by_address_.lower_bound(address);
    if (block == by_address_.begin()) return nullptr;
    --block;
    return block->first + block->second == address ? block->first : nullptr;
  }

  void insert(std::byte* address, int64_t bytes) {
    by_address_.emplace(address, bytes);
    by_size_.emplace(bytes, address);
    bytes_ += bytes;
  }

  int64_t erase(std::byte* address) {
    const int64_t bytes = by_address_.extract(address).mapped();
    by_size_.erase({bytes, address});
    bytes_ -= bytes;
    return bytes;
  }

  std::map<std::byte*, int64_t> by_address_;
  std::set<std::pair<int64_t, std::byte*>> by_size_;
  int64_t bytes_ = 0;
};

}  // namespace spool::detail

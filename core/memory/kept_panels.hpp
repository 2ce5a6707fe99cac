// Private: a tensor of weights in the layouts that the CPU's products read, for a network that only infers.
#pragma once

#include <map>
#include <mutex>
#include <spool/core/cpu/tile.hpp>
#include <spool/core/memory/allocator.hpp>
#include <tuple>

namespace spool::cpu {

class KeptPanels {
 public:
  struct Layout {
    Tile tile;
    bool transposed;
    int64_t depth, segment, columns;
  };

  /// `size` floats, which fill(floats) writes when they are first asked for. Any thread may ask.
  template <class Fill>
  float* find(const Layout& layout, int64_t size, const Fill& fill) {
    return find(
        layout, size, [](const void* context, float* to) { (*static_cast<const Fill*>(context))(to); }, &fill);
  }
  void clear();

 private:
  float* find(const Layout& layout, int64_t size, void (*fill)(const void*, float*), const void* context);

  std::mutex mutex_;
  std::map<std::tuple<Tile, bool, int64_t, int64_t, int64_t>, detail::Memory> layouts_;
};

}  // namespace spool::cpu

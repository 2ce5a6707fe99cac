// Copies of weights in the dtype and the layout that cuDNN or cuBLAS wants. A copy lasts as long as its tensor. Once
// the optimizer has changed the weights, the first layer that asks has all the copies made again, in one launch.
#pragma once

#include <map>
#include <spool/core/cuda/plan.hpp>
#include <spool/core/cuda/runtime.hpp>

namespace spool::cuda {

/// Ours are (taps, channels, filters), as `window` says. Theirs are (filters, taps, channels), as `planned` says.
struct WeightLayout {
  seam::Window window;
  Planned planned;
  DType dtype;  // of theirs

  /// For a copy that differs only in its dtype.
  static WeightLayout flat(int64_t size, DType dtype) {
    seam::Window row{};
    row.channels = size;
    row.filters = row.kernel_height = row.kernel_width = 1;
    Planned planned{row};
    planned.window.channels = seam::round_up(size, 8);
    return {row, planned, dtype};
  }

  /// The numbers in theirs.
  constexpr int64_t size() const {
    return planned.window.filters * planned.window.kernel_height * planned.window.kernel_width *
           planned.window.channels / planned.window.groups;
  }

  /// All that decides the copy. The images' sizes do not.
  auto key() const {
    return std::tuple(window.kernel_height, window.kernel_width, window.channels, window.filters,
                      planned.window.filters, planned.block_height, planned.block_width, dtype);
  }
};

class KeptWeights {
 public:
  struct Copy {
    seam::In ours;
    WeightLayout layout;
    std::unique_ptr<Scratch> theirs;
    bool stale = true;
    bool in_demand = true;  // it was used since it was last made
  };

  /// Null if there is none.
  Copy* find(const void* ours, const WeightLayout& layout) {
    for (auto [entry, end] = copies_.equal_range(ours); entry != end; ++entry) {
      if (entry->second.layout.key() == layout.key()) return &entry->second;
    }
    return nullptr;
  }

  Copy& find_or_add(seam::In ours, const WeightLayout& layout) {
    if (Copy* found = find(ours.address, layout)) return *found;
    auto space = std::make_unique<Scratch>(layout.size() * size_of(layout.dtype));
    return copies_.emplace(ours.address, Copy{ours, layout, std::move(space)})->second;
  }

  /// The stale copies that are likely to be used again. They count as fresh from now on.
  std::vector<const Copy*> take_due() {
    std::vector<const Copy*> due;
    for (auto& [address, copy] : copies_) {
      if (!copy.stale || !copy.in_demand) continue;
      copy.stale = copy.in_demand = false;
      due.push_back(&copy);
    }
    return due;
  }

  void note_change(const void* ours) {
    for (auto [entry, end] = copies_.equal_range(ours); entry != end; ++entry) entry->second.stale = true;
  }

  void note_all_changed() {
    for (auto& [address, copy] : copies_) copy.stale = true;
  }

  /// Each copy leaves the map before it goes, since its own release comes back here.
  void forget(const void* ours) {
    while (!copies_.extract(ours).empty()) continue;
  }

 private:
  std::multimap<const void*, Copy> copies_;
};

}  // namespace spool::cuda

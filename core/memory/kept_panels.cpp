#include <spool/core/memory/kept_panels.hpp>

namespace spool::cpu {

float* KeptPanels::find(const Layout& layout, int64_t size, void (*fill)(const void*, float*), const void* context) {
  const std::lock_guard lock(mutex_);
  const std::tuple key{layout.tile, layout.transposed, layout.depth, layout.segment, layout.columns};
  const auto [entry, fresh] = layouts_.try_emplace(key, size * int64_t{sizeof(float)});
  auto* panels = static_cast<float*>(entry->second.address());
  try {
    if (fresh) fill(context, panels);
  } catch (...) {
    layouts_.erase(entry);
    throw;
  }
  return panels;
}

void KeptPanels::clear() {
  const std::lock_guard lock(mutex_);
  layouts_.clear();
}

}  // namespace spool::cpu

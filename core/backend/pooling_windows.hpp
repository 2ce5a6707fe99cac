// Private: which pixels a pooling window covers, for the kernels of every device.
#pragma once

#include <spool/core/backend/seam.hpp>

namespace spool::seam {

struct Range {
  int64_t first, last;
};

/// The windows along the height or the width.
struct Pooled {
  int64_t size, out_size, kernel, stride, padding;

  SPOOL_INLINE static constexpr Pooled rows(const Window& w) {
    return {w.height, w.out_height, w.kernel_height, w.stride_height, w.padding_height};
  }
  SPOOL_INLINE static constexpr Pooled columns(const Window& w) {
    return {w.width, w.out_width, w.kernel_width, w.stride_width, w.padding_width};
  }

  SPOOL_INLINE constexpr int64_t origin(int64_t out) const { return out * stride - padding; }
  /// The pixels of window `out` that are inside the image.
  SPOOL_INLINE constexpr Range inputs(int64_t out) const {
    if (kernel == 0) return {out * size / out_size, divide_up((out + 1) * size, out_size)};
    return {max(origin(out), 0), min(origin(out) + kernel, size)};
  }
  /// The windows that cover pixel `in`.
  SPOOL_INLINE constexpr Range outputs(int64_t in) const {
    if (kernel == 0) return {in * out_size / size, divide_up((in + 1) * out_size, size)};
    return {divide_up(max(in + padding - kernel + 1, 0), stride), min((in + padding) / stride + 1, out_size)};
  }
  /// What an average divides by; padding counts.
  SPOOL_INLINE constexpr int64_t length(int64_t out) const {
    return kernel != 0 ? kernel : inputs(out).last - inputs(out).first;
  }
};

/// Where the input pixel (y, x) lies in the window of an output pixel.
SPOOL_INLINE constexpr float window_position(const Window& w, int64_t y, int64_t x, int64_t out_y, int64_t out_x) {
  return static_cast<float>((y - Pooled::rows(w).origin(out_y)) * w.kernel_width + x -
                            Pooled::columns(w).origin(out_x));
}

SPOOL_INLINE constexpr float window_area(const Window& w, int64_t out_y, int64_t out_x) {
  return static_cast<float>(Pooled::rows(w).length(out_y) * Pooled::columns(w).length(out_x));
}

}  // namespace spool::seam

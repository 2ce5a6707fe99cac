// Private: which pixels a pooling window covers and a resampled pixel reads, for the kernels of every device.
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
  /// What an average divides by. The last window may reach beyond the padding.
  SPOOL_INLINE constexpr int64_t length(int64_t out, bool count_padding) const {
    return count_padding ? min(kernel, size + padding - origin(out)) : inputs(out).last - inputs(out).first;
  }
};

/// Where the input pixel (y, x) lies in the window of an output pixel.
SPOOL_INLINE constexpr float window_position(const Window& w, int64_t y, int64_t x, int64_t out_y, int64_t out_x) {
  return static_cast<float>((y - Pooled::rows(w).origin(out_y)) * w.kernel_width + x -
                            Pooled::columns(w).origin(out_x));
}

SPOOL_INLINE constexpr float window_area(const Pooling& w, int64_t out_y, int64_t out_x) {
  return static_cast<float>(Pooled::rows(w).length(out_y, w.count_padding) *
                            Pooled::columns(w).length(out_x, w.count_padding));
}

/// The two pixels that a resampled one reads, and the second one's share.
struct Between {
  int64_t below = 0, above = 0;
  float share = 0;

  SPOOL_INLINE constexpr Between(const Resampling& r, int64_t out) {
    const float exact = static_cast<float>(out) * r.scale + r.shift, position = exact < 0 ? 0 : exact;
    below = min(static_cast<int64_t>(position), r.length - 1);
    above = r.linear ? min(below + 1, r.length - 1) : below;
    share = above > below ? position - static_cast<float>(below) : 0;
  }
  SPOOL_INLINE constexpr float weight_of(int64_t in) const { return in == below ? 1 - share : in == above ? share : 0; }
};

/// Calls visit(position, weight) for the inputs of the output `at` or, for the `gradient`, the outputs of that input.
template <class Visit>
SPOOL_INLINE constexpr void for_resampled(const Resampling& r, bool gradient, int64_t at, const Visit& visit) {
  Range range{0, r.out_length};
  if (!gradient) {
    range = {Between(r, at).below, Between(r, at).above + 1};
  } else if (r.scale > 0) {  // with a margin for rounding
    range = {max(static_cast<int64_t>((static_cast<float>(at - 1) - r.shift) / r.scale) - 1, 0),
             min(static_cast<int64_t>((static_cast<float>(at + 1) - r.shift) / r.scale) + 2, r.out_length)};
  }
  for (int64_t other = range.first; other < range.last; ++other) {
    const float weight = gradient ? Between(r, other).weight_of(at) : Between(r, at).weight_of(other);
    if (weight != 0) visit(other, weight);
  }
}

}  // namespace spool::seam

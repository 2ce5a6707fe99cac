// Private: antialiased bilinear and bicubic resizing of uint8 pictures (H, W, C).
#pragma once

#include <spool/core/tensor.hpp>

namespace spool::data {

/// Along one axis: the pixels `start` .. `start` + `length` are scaled to `scaled` pixels, of which `count` are kept,
/// from `first` on.
struct Stretch {
  int64_t start, length, scaled, first, count;
  bool reversed = false;
};

/// Along the rows, and then down the columns. Order and rounding are Pillow's, with which published weights were
/// trained and scored, so the bytes are the same.
Tensor resample(const Tensor& pixels, const Stretch& rows, const Stretch& columns, bool bicubic);

}  // namespace spool::data

// Private: the random changes to a picture, which is uint8 (H, W, C).
#pragma once

#include <spool/data/image.hpp>

namespace spool::data {

struct Box {
  int64_t top, left, height, width;
};

/// The part that a resized crop takes of a picture, and whether it flips it.
std::pair<Box, bool> random_part(Extent picture, const Augmentation& augmentation, Random& random);
Tensor resize_part(const Tensor& pixels, const Box& part, const Preprocessing& preprocessing, bool flip);

/// Along one axis: the pixels `start` .. `start` + `length` are scaled to `scaled` pixels, of which `count` are kept,
/// from `first` on.
struct Stretch {
  int64_t start, length, scaled, first, count;
  bool reversed = false;
};

/// Antialiased resizing, along the rows and then down the columns. Order and rounding are Pillow's, with which
/// published weights were trained and scored, so the bytes are the same.
Tensor resample(const Tensor& pixels, const Stretch& rows, const Stretch& columns, bool bicubic);

/// TrivialAugment's changes, in torchvision's order.
enum class Change {
  identity,
  shear_x,
  shear_y,
  translate_x,
  translate_y,
  rotate,
  brightness,
  colour,
  contrast,
  sharpness,
  posterize,
  solarize,
  autocontrast,
  equalize
};
/// The strength is from -30 to 30. The last four changes do not heed its sign.
Tensor changed(const Tensor& pixels, Change change, int64_t strength);

/// The changes that follow the crop and the flip.
Tensor vary(Tensor pixels, const Augmentation& augmentation, const Preprocessing& preprocessing, Random& random);

}  // namespace spool::data

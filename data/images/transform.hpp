// Private: the random changes to a picture, which is uint8 (H, W, C).
#pragma once

#include <spool/data/image.hpp>

namespace spool::data {

struct Cropping {
  Augmentation kind;
  Variations variations;

  Cropping(Augmentation augmentation, Variations changes = {}) : kind(augmentation), variations(changes) {}
};

Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing, const Cropping& cropping, Random& random);

struct Box {
  int64_t top, left, height, width;
};

/// The part that Augmentation::resized_crop takes of a picture, and whether it flips it.
std::pair<Box, bool> random_part(Extent picture, const Variations& variations, Random& random);
Tensor resize_part(const Tensor& pixels, const Box& part, Extent size, bool flip);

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

/// What follows the crop.
Tensor vary(Tensor pixels, const Variations& variations, const Preprocessing& preprocessing, Random& random);

}  // namespace spool::data

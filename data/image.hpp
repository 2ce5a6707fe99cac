// Single images, as uint8 tensors (H, W, C): decoding, resizing and the standard augmentation.
#pragma once

#include <array>
#include <optional>
#include <spool/data/dataset.hpp>

namespace spool::data {

/// Decodes a JPEG, PNG, WebP, BMP or GIF file, by its content, into the upright picture with 3 channels or 1.
/// Alpha is dropped. A file that is damaged, of another format or over 2^28 pixels is a BadSample.
Tensor read_image(const std::string& path, int64_t channels = 3);

/// Writes uint8 (H, W, 3) or (H, W, 1) as a PNG file.
void write_png(const std::string& path, const Tensor& pixels);
std::string encode_png(const Tensor& pixels);

/// Red, green and blue.
using Colour = std::array<uint8_t, 3>;

/// The 16-bit values that become black and white.
using Levels = std::array<int, 2>;

/// How pictures become a network's input: an antialiased resize to size / crop_fraction, and a crop of the centre.
struct Preprocessing {
  Extent size = 224;
  double crop_fraction = 0.875;
  /// One value per channel, for pixels in [0, 1]. Their number, 3 or 1, chooses RGB or grey.
  std::vector<float> mean = {0.485F, 0.456F, 0.406F}, deviation = {0.229F, 0.224F, 0.225F};
  /// What shows through transparent pixels. By default it is white, or black behind a light drawing.
  std::optional<Colour> background = {};
  bool drops_alpha = false;  // transparent pixels show the colour that they store
  bool squash = false;       // the resize ignores the proportions, so that it cuts no end off a wide picture
  bool bicubic = false;      // in place of bilinear
  /// By default the whole range, and a picture that uses under a sixteenth of it is a BadSample.
  std::optional<Levels> levels = {};
  /// An odd margin is halved downwards, as in Hugging Face's transformers. torchvision rounds it to an even number.
  bool floors_margin = false;

  int64_t channels() const { return std::ssize(mean); }
  /// Throws if the values make no sense. The size may be up to 16,384.
  void check() const;
};

/// Random changes for training, in this order. All are as in torchvision.
struct Augmentation {
  enum class Crop {
    none,     // the Preprocessing's
    resized,  // a random part, with sides from 3:4 to 4:3, resized
    padded,   // as none, then moved by up to 4 pixels over black
  };

  Crop crop = Crop::none;
  double least_area = 0.08, most_area = 1;  // of a resized crop
  bool flip = false;                        // half of the pictures, from left to right
  bool trivial = false;                     // TrivialAugmentWide: one of 14 changes, of a random strength
  bool erase = false;                       // half of the pictures lose a rectangle to the mean colour
};

/// The picture at the size that `preprocessing` asks for, still as bytes.
Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing);
Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing, const Augmentation& augmentation,
                  Random& random);

/// The same from a file, in far less memory if it is a vast JPEG.
Tensor read_image(const std::string& path, const Preprocessing& preprocessing);

/// Bytes (..., C) -> normalised floats.
Tensor normalize(const Tensor& pixels, const Preprocessing& preprocessing);

}  // namespace spool::data

namespace spool::detail {
/// uint8 (H, W, 4) in front of the background, as (H, W, 3) or (H, W, 1).
Tensor flatten_alpha(const Tensor& rgba, const data::Preprocessing& preprocessing);
}  // namespace spool::detail

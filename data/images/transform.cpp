// Cropping and augmentation, by torchvision's rules.
#include <spool/data/images/transform.hpp>

#include <cmath>
#include <spool/core/layer_math.hpp>

namespace spool::data {

using detail::require;

namespace {

Tensor centre_crop(const Tensor& pixels, const Preprocessing& preprocessing) {
  const int64_t height = pixels.shape()[0], width = pixels.shape()[1];
  const Extent size = preprocessing.size;
  const auto widen = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / preprocessing.crop_fraction + 1e-6);
  };
  Extent scaled{widen(size.height), widen(size.width)};  // the least that the picture must cover
  if (!preprocessing.squash)
    scaled = {std::max(scaled.height, scaled.width * height / width),
              std::max(scaled.width, scaled.height * width / height)};
  if (height == size.height && width == size.width && scaled.height == height && scaled.width == width) return pixels;
  const auto middle = [&](int64_t length, int64_t whole, int64_t part) {
    return Stretch{
        0, length, whole,
        preprocessing.floors_margin ? (whole - part) / 2 : std::llrint(static_cast<double>(whole - part) / 2), part};
  };
  return resample(pixels, middle(height, scaled.height, size.height), middle(width, scaled.width, size.width),
                  preprocessing.bicubic);
}

/// Pixel (y, x) of the result is pixel (y + down, x + across) of the picture, or black; then the flip.
Tensor shift_and_flip(const Tensor& pixels, int64_t down, int64_t across, bool flip) {
  if (down == 0 && across == 0 && !flip) return pixels;
  const int64_t height = pixels.shape()[0], width = pixels.shape()[1], channels = pixels.shape()[2];
  Tensor result = Tensor::zeros(pixels.shape(), DType::uint8, Device::cpu());
  const auto* from = pixels.data<uint8_t>();
  auto* to = result.mutable_data<uint8_t>();
  for (int64_t y = std::max<int64_t>(-down, 0); y < std::min(height, height - down); ++y) {
    for (int64_t x = std::max<int64_t>(-across, 0); x < std::min(width, width - across); ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        to[(y * width + (flip ? width - 1 - x : x)) * channels + channel] =
            from[((y + down) * width + x + across) * channels + channel];
      }
    }
  }
  return result;
}

}  // namespace

std::pair<Box, bool> random_part(Extent picture, const Augmentation& augmentation, Random& random) {
  const auto [height, width] = picture;
  require(
      0 < augmentation.least_area && augmentation.least_area <= augmentation.most_area && augmentation.most_area <= 1,
      "crop_image", "a crop's area must lie within 0 and 1, the least first, not ", augmentation.least_area, " and ",
      augmentation.most_area, ".");
  const bool flip = random.below(2) == 1 && augmentation.flip;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area =
        static_cast<double>(height * width) * random.uniform(augmentation.least_area, augmentation.most_area);
    const double ratio = std::exp(random.uniform(std::log(3.0 / 4), std::log(4.0 / 3)));
    const int64_t rows = std::llround(std::sqrt(area / ratio)), columns = std::llround(std::sqrt(area * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    const int64_t top = random.below(height - rows + 1);
    return {{top, random.below(width - columns + 1), rows, columns}, flip};
  }
  const int64_t rows = std::min(height, (width * 4 + 1) / 3), columns = std::min(width, (height * 4 + 1) / 3);
  return {{(height - rows) / 2, (width - columns) / 2, rows, columns}, flip};
}

Tensor resize_part(const Tensor& pixels, const Box& part, const Preprocessing& preprocessing, bool flip) {
  const Extent size = preprocessing.size;
  return resample(pixels, {part.top, part.height, size.height, 0, size.height},
                  {part.left, part.width, size.width, 0, size.width, flip}, preprocessing.bicubic);
}

void Preprocessing::check() const {
  const char* op = "preprocessing";
  require(std::min(size.height, size.width) > 0 && std::max(size.height, size.width) <= 16384, op, "the image size ",
          size, " must be from 1 to 16,384.");
  require(0.01 <= crop_fraction && crop_fraction <= 1, op, "the crop fraction must be from 0.01 to 1, not ",
          crop_fraction, ".");
  require((channels() == 1 || channels() == 3) && deviation.size() == mean.size(), op, "there are ", mean.size(),
          " means and ", deviation.size(), " deviations, but both need one value per channel: 3, or 1 for grey.");
  require(!levels || (0 <= (*levels)[0] && (*levels)[0] < (*levels)[1] && (*levels)[1] <= 65535), op,
          "the levels must be from 0 to 65,535, the lower first.");
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    require(std::isfinite(mean[channel]) && std::isfinite(deviation[channel]) && deviation[channel] > 0, op,
            "the mean ", mean[channel], " and the deviation ", deviation[channel],
            " must be finite, and the deviation positive.");
  }
}

Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing) {
  Random unused;
  return crop_image(pixels, preprocessing, {}, unused);
}

Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing, const Augmentation& augmentation,
                  Random& random) {
  preprocessing.check();
  require(pixels.rank() == 3 && pixels.size() > 0 && pixels.dtype() == DType::uint8, "crop_image", "the picture is ",
          pixels.dtype(), " ", pixels.shape(), ", but must be uint8 (H, W, C).");
  Tensor cropped;
  if (augmentation.crop == Augmentation::Crop::resized) {
    const auto [part, flip] = random_part({pixels.shape()[0], pixels.shape()[1]}, augmentation, random);
    cropped = resize_part(pixels, part, preprocessing, flip);
  } else if (augmentation.crop == Augmentation::Crop::padded) {
    const bool flip = random.below(2) == 1 && augmentation.flip;
    const int64_t down = random.below(9) - 4;
    cropped = shift_and_flip(centre_crop(pixels, preprocessing), down, random.below(9) - 4, flip);
  } else {
    cropped = shift_and_flip(centre_crop(pixels, preprocessing), 0, 0, augmentation.flip && random.below(2) == 1);
  }
  return vary(std::move(cropped), augmentation, preprocessing, random);
}

Tensor normalize(const Tensor& pixels, const Preprocessing& preprocessing) {
  return detail::normalize_pixels(pixels, preprocessing.mean, preprocessing.deviation);
}

}  // namespace spool::data

spool::Tensor spool::detail::flatten_alpha(const Tensor& rgba, const data::Preprocessing& preprocessing) {
  const uint8_t *first = rgba.data<uint8_t>(), *end = first + rgba.size();
  int64_t light = 0, ink = 0;
  for (const uint8_t* from = first; from != end; from += 4) {
    light += (from[0] + from[1] + from[2]) * from[3];
    ink += 3 * 255 * from[3];
  }
  const data::Colour behind =
      preprocessing.background.value_or(4 * light > 3 * ink ? data::Colour{0, 0, 0} : data::Colour{255, 255, 255});

  const int64_t channels = preprocessing.channels();
  Tensor pixels = Tensor::empty({rgba.shape()[0], rgba.shape()[1], channels}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  for (const uint8_t* from = first; from != end; from += 4) {
    const int alpha = preprocessing.drops_alpha || ink == 0 ? 255 : from[3];  // frames often pad with a zero byte
    const auto shown = [&](int channel) {
      return (from[channel] * alpha + behind[channel] * (255 - alpha) + 127) / 255;
    };
    if (channels == 1) {
      *to++ = static_cast<uint8_t>((77 * shown(0) + 150 * shown(1) + 29 * shown(2)) >> 8);  // as stb_image weights them
    } else {
      for (const int channel : {0, 1, 2}) *to++ = static_cast<uint8_t>(shown(channel));
    }
  }
  return pixels;
}

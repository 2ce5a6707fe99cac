// Resizing, cropping and augmentation, by torchvision's rules.
#include <cmath>
#include <spool/core/layer_math.hpp>
#include <spool/data/image.hpp>

namespace spool::data {

using detail::require;

namespace {

/// Along one axis: the pixels `start` .. `start` + `length` are scaled to `scaled` pixels, of which `count` are kept,
/// from `first` on.
struct Stretch {
  int64_t start, length, scaled, first, count;
};

/// For each kept pixel, the source pixels that make it and their weights: a triangle that widens as the picture
/// shrinks.
struct Filter {
  struct Span {
    int64_t first, count;
    size_t weights;
  };
  std::vector<Span> spans;
  std::vector<int32_t> weights;  // in fixed point

  static constexpr int bits = 22;
  static constexpr int32_t half = 1 << (bits - 1);  // a sum starts from this, so that it rounds
  static uint8_t pixel(int32_t sum) { return static_cast<uint8_t>(std::min(sum >> bits, 255)); }

  explicit Filter(const Stretch& axis) {
    const double scale = static_cast<double>(axis.length) / static_cast<double>(axis.scaled),
                 reach = std::max(scale, 1.0);
    for (int64_t i = axis.first; i < axis.first + axis.count; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      const int64_t low = std::max<int64_t>(std::llround(centre - reach), 0);
      const int64_t high = std::min<int64_t>(std::llround(centre + reach), axis.length);
      const auto weight = [&](int64_t j) {
        return std::max(1 - std::abs(static_cast<double>(j) + 0.5 - centre) / reach, 0.0);
      };
      double total = 0;
      for (int64_t j = low; j < high; ++j) total += weight(j);
      spans.push_back({axis.start + low, high - low, weights.size()});
      for (int64_t j = low; j < high; ++j)
        weights.push_back(static_cast<int32_t>(std::lround(weight(j) / total * (1 << bits))));
    }
  }
};

/// Antialiased bilinear resizing, along the rows and then down the columns. Order and rounding are Pillow's, with which
/// published weights were trained and scored, so the bytes are the same.
Tensor resample(const Tensor& pixels, const Stretch& rows, const Stretch& columns) {
  const int64_t width = pixels.shape()[1], channels = pixels.shape()[2], line = columns.count * channels;
  const Filter down(rows), across(columns);
  const int64_t top = down.spans.front().first, bottom = down.spans.back().first + down.spans.back().count;
  std::vector<uint8_t> narrow((bottom - top) * line);
  uint8_t* to = narrow.data();
  for (int64_t y = top; y < bottom; ++y) {
    const uint8_t* row = pixels.data<uint8_t>() + y * width * channels;
    for (const Filter::Span& span : across.spans) {
      const int32_t* weights = &across.weights[span.weights];
      for (int64_t channel = 0; channel < channels; ++channel) {
        int32_t sum = Filter::half;
        for (int64_t j = 0; j < span.count; ++j) sum += weights[j] * row[(span.first + j) * channels + channel];
        *to++ = Filter::pixel(sum);
      }
    }
  }
  Tensor result = Tensor::empty({rows.count, columns.count, channels}, DType::uint8, Device::cpu());
  to = result.mutable_data<uint8_t>();
  std::vector<int32_t> sums(line);
  for (const Filter::Span& span : down.spans) {
    std::fill(sums.begin(), sums.end(), Filter::half);
    for (int64_t j = 0; j < span.count; ++j) {
      std::transform(
          sums.begin(), sums.end(), &narrow[(span.first + j - top) * line], sums.begin(),
          [weight = down.weights[span.weights + j]](int32_t sum, uint8_t value) { return sum + weight * value; });
    }
    to = std::transform(sums.begin(), sums.end(), to, Filter::pixel);
  }
  return result;
}

Tensor centre_crop(const Tensor& pixels, const Preprocessing& preprocessing) {
  const int64_t height = pixels.shape()[0], width = pixels.shape()[1];
  const Extent size = preprocessing.size;
  const auto widen = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / preprocessing.crop_fraction + 1e-6);
  };
  Extent scaled{widen(size.height), widen(size.width)};  // the least that the picture must cover
  if (scaled.height * width >= scaled.width * height) {
    scaled.width = scaled.height * width / height;
  } else {
    scaled.height = scaled.width * height / width;
  }
  if (height == size.height && width == size.width && scaled.height == height && scaled.width == width) return pixels;
  const auto middle = [](int64_t length, int64_t whole, int64_t part) {
    return Stretch{0, length, whole, std::llrint(static_cast<double>(whole - part) / 2), part};
  };
  return resample(pixels, middle(height, scaled.height, size.height), middle(width, scaled.width, size.width));
}

Tensor random_resized_crop(const Tensor& pixels, Extent size, Random& random) {
  const int64_t height = pixels.shape()[0], width = pixels.shape()[1];
  const auto part = [&](int64_t top, int64_t left, int64_t rows, int64_t columns) {
    return resample(pixels, {top, rows, size.height, 0, size.height}, {left, columns, size.width, 0, size.width});
  };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(height * width) * random.uniform(0.08, 1);
    const double ratio = std::exp(random.uniform(std::log(3.0 / 4), std::log(4.0 / 3)));
    const int64_t rows = std::llround(std::sqrt(area / ratio)), columns = std::llround(std::sqrt(area * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    const int64_t top = random.below(height - rows + 1);
    return part(top, random.below(width - columns + 1), rows, columns);
  }
  const int64_t rows = std::min(height, (width * 4 + 1) / 3), columns = std::min(width, (height * 4 + 1) / 3);
  return part((height - rows) / 2, (width - columns) / 2, rows, columns);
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

void Preprocessing::check() const {
  const char* op = "preprocessing";
  require(std::min(size.height, size.width) > 0 && std::max(size.height, size.width) <= 16384, op, "the image size ",
          size, " must be from 1 to 16,384.");
  require(0.01 <= crop_fraction && crop_fraction <= 1, op, "the crop fraction must be from 0.01 to 1, not ",
          crop_fraction, ".");
  require((channels() == 1 || channels() == 3) && deviation.size() == mean.size(), op, "there are ", mean.size(),
          " means and ", deviation.size(), " deviations, but both need one value per channel: 3, or 1 for grey.");
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    require(std::isfinite(mean[channel]) && std::isfinite(deviation[channel]) && deviation[channel] > 0, op,
            "the mean ", mean[channel], " and the deviation ", deviation[channel],
            " must be finite, and the deviation positive.");
  }
}

Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing) {
  Random unused;
  return crop_image(pixels, preprocessing, Augmentation::none, unused);
}

Tensor crop_image(const Tensor& pixels, const Preprocessing& preprocessing, Augmentation augmentation, Random& random) {
  preprocessing.check();
  require(pixels.rank() == 3 && pixels.size() > 0 && pixels.dtype() == DType::uint8, "crop_image", "the picture is ",
          pixels.dtype(), " ", pixels.shape(), ", but must be uint8 (H, W, C).");
  if (augmentation == Augmentation::none) return centre_crop(pixels, preprocessing);
  const bool flip = random.below(2) == 1;
  if (augmentation == Augmentation::resized_crop)
    return shift_and_flip(random_resized_crop(pixels, preprocessing.size, random), 0, 0, flip);
  const int64_t down = random.below(9) - 4;
  return shift_and_flip(centre_crop(pixels, preprocessing), down, random.below(9) - 4, flip);
}

Tensor normalize(const Tensor& pixels, const Preprocessing& preprocessing) {
  return detail::normalize_pixels(pixels, preprocessing.mean, preprocessing.deviation);
}

}  // namespace spool::data

// TrivialAugment (Müller and Hutter, 2021) and random erasing (Zhong et al., 2020), with torchvision's ranges.
#include <cmath>
#include <numbers>
#include <numeric>
#include <spool/data/images/transform.hpp>

namespace spool::data {
namespace {

constexpr int64_t strongest = 30;

struct Picture {
  const uint8_t* bytes;
  int64_t height, width, channels;

  explicit Picture(const Tensor& pixels)
      : bytes(pixels.data<uint8_t>()),
        height(pixels.shape()[0]),
        width(pixels.shape()[1]),
        channels(pixels.shape()[2]) {}

  int64_t area() const { return height * width; }
  Tensor black() const { return Tensor::zeros({height, width, channels}, DType::uint8, Device::cpu()); }
  /// The luma of ITU-R 601.
  int grey(int64_t pixel) const {
    const uint8_t* colour = bytes + pixel * channels;
    return channels == 1 ? colour[0] : (19595 * colour[0] + 38470 * colour[1] + 7471 * colour[2] + 32768) >> 16;
  }
};

/// A coordinate as x * across + y * down + offset.
struct Line {
  double across, down, offset;
};

/// The point (x, y) shows the picture's pixel at (column(x, y), row(x, y)), or black.
Tensor warped(const Picture picture, Line column, Line row) {
  constexpr int fraction_bits = 32;
  const auto fixed = [](double value) { return std::llround(std::ldexp(value, fraction_bits)); };
  const int64_t column_step = fixed(column.across), row_step = fixed(row.across);
  Tensor result = picture.black();
  auto* to = result.mutable_data<uint8_t>();
  for (int64_t y = 0; y < picture.height; ++y) {
    const auto first = [&](Line line) {
      return fixed(line.across / 2 + line.down * (static_cast<double>(y) + 0.5) + line.offset);
    };
    for (int64_t x = 0, u = first(column), v = first(row); x < picture.width;
         ++x, u += column_step, v += row_step, to += picture.channels) {
      const int64_t left = u >> fraction_bits, top = v >> fraction_bits;
      if (left < 0 || left >= picture.width || top < 0 || top >= picture.height) continue;
      const uint8_t* from = picture.bytes + (top * picture.width + left) * picture.channels;
      to[0] = from[0];
      if (picture.channels == 3) to[1] = from[1], to[2] = from[2];
    }
  }
  return result;
}

Tensor rotated(const Picture& picture, double degrees) {
  const double cosine = std::cos(degrees * std::numbers::pi / 180), sine = std::sin(degrees * std::numbers::pi / 180);
  const double x = static_cast<double>(picture.width) / 2, y = static_cast<double>(picture.height) / 2;
  return warped(picture, {cosine, -sine, x - cosine * x + sine * y}, {sine, cosine, y - sine * x - cosine * y});
}

/// Moves each byte away from `plain`, which is the picture without some quality, by a factor.
uint8_t enhanced(int value, int plain, float factor) {
  return static_cast<uint8_t>(
      std::clamp(static_cast<int>(static_cast<float>(plain) + factor * static_cast<float>(value - plain)), 0, 255));
}

using Table = std::array<uint8_t, 256>;
using Histogram = std::array<int64_t, 256>;

/// `table_of(channel)` gives each value's new one.
Tensor looked_up(const Picture picture, const std::function<Table(int64_t)>& table_of) {
  Tensor result = picture.black();
  auto* to = result.mutable_data<uint8_t>();
  for (int64_t channel = 0; channel < picture.channels; ++channel) {
    const Table table = table_of(channel);
    for (int64_t i = channel; i < picture.area() * picture.channels; i += picture.channels)
      to[i] = table[picture.bytes[i]];
  }
  return result;
}

Table table_from(const std::function<int64_t(int)>& function) {
  Table table{};
  for (int value = 0; value < 256; ++value)
    table[value] = static_cast<uint8_t>(std::clamp<int64_t>(function(value), 0, 255));
  return table;
}

/// Stretches a channel's values over the whole range, or spreads them evenly.
Table spread(const Picture picture, int64_t channel, bool evenly) {
  Histogram counts{};
  for (int64_t pixel = 0; pixel < picture.area(); ++pixel) ++counts[picture.bytes[pixel * picture.channels + channel]];
  const auto occurs = [](int64_t count) { return count > 0; };
  const int64_t low = std::find_if(counts.begin(), counts.end(), occurs) - counts.begin(),
                high = counts.rend() - std::find_if(counts.rbegin(), counts.rend(), occurs) - 1,
                step = (picture.area() - counts[high]) / 255;
  if (low == high || (evenly && step == 0)) return table_from([](int value) { return value; });
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), step / 2);
  return table_from([&](int value) { return evenly ? counts[value] / step : (value - low) * 255 / (high - low); });
}

Tensor saturated(const Picture picture, float factor) {
  Tensor result = picture.black();
  auto* to = result.mutable_data<uint8_t>();
  for (int64_t pixel = 0; pixel < picture.area(); ++pixel) {
    const int grey = picture.grey(pixel);
    for (int64_t i = pixel * picture.channels; i < (pixel + 1) * picture.channels; ++i)
      to[i] = enhanced(picture.bytes[i], grey, factor);
  }
  return result;
}

/// Away from a blur that weighs the middle of 3x3 pixels fivefold. The border stays.
Tensor sharpened(const Tensor& pixels, float factor) {
  const Picture picture(pixels);
  const int64_t next = picture.channels, below = picture.width * next;
  Tensor result = pixels.clone();
  for (int64_t y = 1; y + 1 < picture.height; ++y) {
    const uint8_t* __restrict from = picture.bytes + y * below;
    uint8_t* __restrict to = result.mutable_data<uint8_t>() + y * below;
    const auto three = [&](int64_t i) { return from[i - next] + from[i] + from[i + next]; };
    for (int64_t i = next; i < below - next; ++i) {
      const auto total = static_cast<uint16_t>(three(i - below) + three(i) + three(i + below) + 4 * from[i] + 6);
      to[i] = enhanced(from[i], total / 13, factor);
    }
  }
  return result;
}

/// From 2% to 33% of the area, with sides from 3:10 to 33:10.
Tensor erased(const Tensor& pixels, const std::vector<float>& colour, Random& random) {
  const Picture picture(pixels);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(picture.area()) * random.uniform(0.02, 0.33);
    const double ratio = std::exp(random.uniform(std::log(0.3), std::log(3.3)));
    const int64_t rows = std::llround(std::sqrt(area * ratio)), columns = std::llround(std::sqrt(area / ratio));
    if (rows >= picture.height || columns >= picture.width) continue;
    const int64_t top = random.below(picture.height - rows + 1), left = random.below(picture.width - columns + 1);
    std::vector<uint8_t> row(columns * picture.channels);
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = static_cast<uint8_t>(std::lround(255 * std::clamp(colour[i % colour.size()], 0.0F, 1.0F)));
    Tensor result = pixels.clone();
    for (int64_t y = top; y < top + rows; ++y)
      std::copy(row.begin(), row.end(), result.mutable_data<uint8_t>() + (y * picture.width + left) * picture.channels);
    return result;
  }
  return pixels;
}

}  // namespace

Tensor changed(const Tensor& pixels, Change change, int64_t strength) {
  const Picture picture(pixels);
  const double share = static_cast<double>(strength) / strongest, shift = std::trunc(32 * share);
  const auto factor = static_cast<float>(1 + 0.99 * share);
  const auto each_value = [&](const std::function<int64_t(int)>& function) {
    return looked_up(picture, [&](int64_t) { return table_from(function); });
  };
  switch (change) {
    case Change::identity: break;
    case Change::shear_x: return warped(picture, {1, 0.99 * share, 0}, {0, 1, 0});
    case Change::shear_y: return warped(picture, {1, 0, 0}, {0.99 * share, 1, 0});
    case Change::translate_x: return warped(picture, {1, 0, -shift}, {0, 1, 0});
    case Change::translate_y: return warped(picture, {1, 0, 0}, {0, 1, -shift});
    case Change::rotate: return rotated(picture, 135 * share);
    case Change::brightness: return each_value([&](int value) { return enhanced(value, 0, factor); });
    case Change::colour: return saturated(picture, factor);
    case Change::contrast: {
      int64_t total = picture.area() / 2;
      for (int64_t pixel = 0; pixel < picture.area(); ++pixel) total += picture.grey(pixel);
      return each_value([&](int value) { return enhanced(value, static_cast<int>(total / picture.area()), factor); });
    }
    case Change::sharpness: return sharpened(pixels, factor);
    case Change::posterize:
      return each_value([lost = std::lround(6 * std::abs(share))](int value) { return value >> lost << lost; });
    case Change::solarize:
      return each_value(
          [&](int value) { return value * strongest < 255 * (strongest - std::abs(strength)) ? value : 255 - value; });
    case Change::autocontrast:
    case Change::equalize:
      return looked_up(picture, [&](int64_t channel) { return spread(picture, channel, change == Change::equalize); });
  }
  return pixels;
}

Tensor vary(Tensor pixels, const Augmentation& augmentation, const Preprocessing& preprocessing, Random& random) {
  if (augmentation.trivial) {
    const auto change = static_cast<Change>(random.below(static_cast<int64_t>(Change::equalize) + 1));
    const int64_t strength = random.below(strongest + 1);
    pixels = changed(pixels, change, random.below(2) == 1 ? -strength : strength);
  }
  return augmentation.erase && random.below(2) == 1 ? erased(pixels, preprocessing.mean, random) : pixels;
}

}  // namespace spool::data

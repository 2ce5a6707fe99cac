// Image files to pixels: their orientation, and the choice between libjpeg-turbo, libwebp and stb_image.
#include <cstring>
#include <mutex>
#include <spool/core/digest.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>
#include <spool/data/images/decode.hpp>

#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

namespace spool::data {
namespace {

constexpr int64_t most_pixels = int64_t{1} << 28;

/// How the stored picture becomes the upright one: it is flipped, and then rows and columns may swap.
struct Orientation {
  bool flip_x, flip_y, turned;

  explicit Orientation(int exif)
      : flip_x(exif == 2 || exif == 3 || exif >= 7),
        flip_y(exif == 3 || exif == 4 || exif == 6 || exif == 7),
        turned(exif >= 5) {}

  Extent turn(Extent size) const { return turned ? Extent(size.width, size.height) : size; }

  /// Where a part of the upright picture is stored.
  Box locate(Box part, Extent stored) const {
    if (turned) part = {part.left, part.top, part.width, part.height};
    if (flip_y) part.top = stored.height - part.top - part.height;
    if (flip_x) part.left = stored.width - part.left - part.width;
    return part;
  }

  Tensor upright(const Tensor& stored) const {
    if (!flip_x && !flip_y && !turned) return stored;
    const int64_t height = stored.shape()[0], width = stored.shape()[1], channels = stored.shape()[2];
    Tensor pixels =
        Tensor::empty({turned ? width : height, turned ? height : width, channels}, DType::uint8, Device::cpu());
    const auto* from = stored.data<uint8_t>();
    auto* to = pixels.mutable_data<uint8_t>();
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        const int64_t at = (flip_y ? height - 1 - y : y) * width + (flip_x ? width - 1 - x : x);
        std::copy_n(from + at * channels, channels, to + (turned ? x * height + y : y * width + x) * channels);
      }
    }
    return pixels;
  }
};

/// Feeds stb_image, which takes the missing end of some formats for black pixels, and notes if it asks for more.
struct Reader {
  std::string_view rest;
  bool starved = false;

  static int read(void* self, char* to, int size) {
    auto& reader = *static_cast<Reader*>(self);
    const size_t count = reader.rest.copy(to, size);
    reader.rest.remove_prefix(count);
    reader.starved = reader.starved || (count == 0 && size > 0);
    return static_cast<int>(count);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<Reader*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(std::max(count, 0), rest.size()));
  }
  static int ended(void* self) { return static_cast<int>(static_cast<Reader*>(self)->rest.empty()); }
};

template <class... Cause>
void insist(bool holds, const Cause&... cause) {
  if (!holds) throw Error(detail::text(cause...));
}

/// Of the colours in 16-bit RGBA pixels.
Levels levels_of(const Tensor& deep) {
  Levels levels{65535, 0};
  const auto* values = static_cast<const uint16_t*>(deep.data<void>());
  for (int64_t i = 0, count = deep.size() / 2; i < count; ++i) {
    if (i % 4 != 3) levels = {std::min<int>(levels[0], values[i]), std::max<int>(levels[1], values[i])};
  }
  return levels;
}

/// A file whose header has been read. Its errors have the cause alone.
class Encoded {
 public:
  explicit Encoded(std::string_view bytes) : bytes_(bytes), header_(inspect(bytes)), orientation_(header_.orientation) {
    insist(header_.problem.empty(), header_.problem);
    if (bytes.starts_with("\xff\xd8")) {
      stored_ = jpeg_.emplace(bytes).size();
    } else if (is_webp(bytes)) {
      stored_ = Webp::size(bytes);
    } else {
      int width = 0;
      int height = 0;
      insist(stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), static_cast<int>(bytes.size()),
                                   &width, &height, nullptr) != 0,
             "its header is damaged, or claims over ", most_pixels, " pixels");
      stored_ = {std::abs(int64_t{height}), width};
    }
    insist(0 < area() && area() <= most_pixels, "it has ", stored_.width, "x", stored_.height,
           " pixels, and the limit is ", most_pixels);
    static std::mutex one_at_a_time;
    if (area() > large) turn_ = std::unique_lock(one_at_a_time);
  }

  int64_t area() const { return stored_.height * stored_.width; }

  Tensor whole(const Preprocessing& preprocessing, int shrink = 1) {
    const int64_t channels = preprocessing.channels();
    if (jpeg_) return orientation_.upright(jpeg_->decode({0, 0, stored_.height, stored_.width}, shrink, channels));
    if (header_.opaque && !header_.deep) return orientation_.upright(by_stb(channels));
    const Tensor rgba = is_webp(bytes_) ? Webp::decode(bytes_)
                        : header_.deep  ? narrowed(preprocessing.levels)
                                        : by_stb(4);
    return orientation_.upright(detail::flatten_alpha(rgba, preprocessing));
  }

  /// Its pixels, with all their bits.
  Tensor exact() { return header_.deep ? by_stb(4) : whole({}); }

  Tensor crop(const Preprocessing& preprocessing, const Augmentation& augmentation, Random& random) {
    const int64_t channels = preprocessing.channels();
    const Extent size = preprocessing.size, picture = orientation_.turn(stored_);
    const auto shrink_to = [](Extent from, int64_t height, int64_t width) {
      int shrink = 8;
      while (shrink > 1 && (from.height < shrink * height || from.width < shrink * width)) shrink /= 2;
      return shrink;
    };
    if (!jpeg_ || augmentation.crop != Augmentation::Crop::resized) {
      // Evaluation should see the pixels that other programs see, so only a vast picture is shrunk, and not by much.
      const auto side = static_cast<int64_t>(4 * static_cast<double>(std::max(size.height, size.width)) /
                                             preprocessing.crop_fraction);
      return crop_image(whole(preprocessing, area() > large ? shrink_to(picture, side, side) : 1), preprocessing,
                        augmentation, random);
    }
    const auto [part, flip] = random_part(picture, augmentation, random);
    const int shrink = shrink_to({part.height, part.width}, size.height, size.width);
    const Tensor pixels = orientation_.upright(jpeg_->decode(orientation_.locate(part, stored_), shrink, channels));
    return vary(resize_part(pixels, {0, 0, pixels.shape()[0], pixels.shape()[1]}, preprocessing, flip), augmentation,
                preprocessing, random);
  }

 private:
  static constexpr int64_t large = 1 << 24;  // pixels; such pictures take turns, which bounds the loader's memory

  /// (H, W, channels), or of a 16-bit picture (H, W, 2 * channels), with each value's two bytes.
  Tensor by_stb(int channels) const {
    Reader reader{bytes_};
    const stbi_io_callbacks callbacks{Reader::read, Reader::skip, Reader::ended};
    int width = 0;
    int height = 0;
    int stored_channels = 0;
    const auto load = [&](auto* function) -> void* {
      return function(&callbacks, &reader, &width, &height, &stored_channels, channels);
    };
    const std::unique_ptr<void, void (*)(void*)> stored(
        header_.deep ? load(stbi_load_16_from_callbacks) : load(stbi_load_from_callbacks), stbi_image_free);
    insist(!reader.starved, "the file is cut off");
    if (stored == nullptr)
      insist(false, "it is damaged (", stbi_failure_reason() != nullptr ? stbi_failure_reason() : "unknown", ")");
    Tensor pixels = Tensor::empty({height, width, header_.deep ? 2 * channels : channels}, DType::uint8, Device::cpu());
    std::memcpy(pixels.mutable_data<uint8_t>(), stored.get(), pixels.bytes());
    return pixels;
  }

  /// A 16-bit picture as uint8 (H, W, 4).
  Tensor narrowed(const std::optional<Levels>& given) const {
    const Tensor deep = by_stb(4);
    if (const auto [lowest, highest] = given.value_or(levels_of(deep)); !given && lowest < highest) {
      insist(highest - lowest >= 4096, "its 16-bit values run only from ", lowest, " to ", highest,
             ", which would be one flat colour in 8 bits. Give the range of all your pictures, as in ",
             wording::option("levels", detail::text(lowest, ",", highest)));
    }
    const auto [black, white] = given.value_or(Levels{0, 65535});
    Tensor pixels = Tensor::empty({deep.shape()[0], deep.shape()[1], 4}, DType::uint8, Device::cpu());
    const auto* from = static_cast<const uint16_t*>(deep.data<void>());
    auto* to = pixels.mutable_data<uint8_t>();
    for (int64_t i = 0, count = pixels.size(); i < count; ++i)
      to[i] = i % 4 == 3 ? from[i] >> 8 : std::clamp((from[i] - black) * 256 / (white - black + 1), 0, 255);
    return pixels;
  }

  std::unique_lock<std::mutex> turn_;
  std::string_view bytes_;
  Header header_;
  Orientation orientation_;
  std::optional<Jpeg> jpeg_;
  Extent stored_ = 0;
};

/// Turns the errors of `action` that are the file's fault into BadSample.
template <class Action>
auto blaming(const std::string& before, const char* after, const Action& action) {
  try {
    return action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Refused&) {
    throw;
  } catch (const Error& error) {
    throw BadSample(printable(without_secrets(before)) + error.what() + after);
  }
}

template <class Action>
auto decoding(const std::string& name, const Action& action) {
  return blaming(name + ": cannot decode the image: ", ".", action);
}

}  // namespace

std::string read_encoded(const std::string& path) {
  FileSystem& files = file_system(path);
  return blaming("", "", [&] {
    const auto require_small = [&](int64_t size) {
      detail::require(size < INT32_MAX, path, "an image file must have less than 2 GiB.");
    };
    if (is_local(path)) require_small(files.size(path).value_or(0));  // elsewhere, that would cost a request
    std::string bytes = files.read(path, 0, INT32_MAX);
    require_small(std::ssize(bytes));
    return bytes;
  });
}

Tensor crop_encoded(const std::string& name, std::string_view bytes, const Preprocessing& preprocessing,
                    const Augmentation& augmentation, Random& random) {
  return decoding(name, [&] { return Encoded(bytes).crop(preprocessing, augmentation, random); });
}

Tensor read_image(const std::string& path, int64_t channels) {
  detail::require(channels == 1 || channels == 3, "read_image", "an image has 1 or 3 channels, not ", channels, ".");
  const std::string bytes = read_encoded(path);
  const Preprocessing plain{.mean = std::vector<float>(channels), .drops_alpha = true, .levels = Levels{0, 65535}};
  return decoding(path, [&] { return Encoded(bytes).whole(plain); });
}

Tensor read_image(const std::string& path, const Preprocessing& preprocessing) {
  preprocessing.check();
  Random unused;
  return crop_encoded(path, read_encoded(path), preprocessing, {}, unused);
}

uint64_t digest_encoded(const std::string& name, std::string_view bytes) {
  constexpr int64_t small = 96 * 96;
  return decoding(name, [&] {
    Encoded picture(bytes);
    if (picture.area() <= small) return digest_of(picture.exact());
    return Digest().add(bytes.substr(inspect(bytes).first_scan)).value();
  });
}

std::optional<Levels> levels_encoded(const std::string& name, std::string_view bytes) {
  if (!inspect(bytes).deep) return std::nullopt;
  return decoding(name, [&] { return levels_of(Encoded(bytes).exact()); });
}

}  // namespace spool::data

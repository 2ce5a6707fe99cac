// Image files to pixels: their orientation, and the choice between libjpeg-turbo, libwebp and stb_image.
#include <cstring>
#include <mutex>
#include <spool/core/io/file_system.hpp>
#include <spool/data/images/decode.hpp>

#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ONLY_JPEG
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

/// A file whose header has been read. Its errors have the cause alone.
class Encoded {
 public:
  explicit Encoded(std::string_view bytes) : bytes_(bytes), header_(inspect(bytes)), orientation_(header_.orientation) {
    insist(header_.problem.empty(), header_.problem);
    if (Jpeg::available && bytes.starts_with("\xff\xd8")) {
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

  Tensor whole(int64_t channels, const std::optional<Colour>& background = {}, int shrink = 1) {
    if (jpeg_) return orientation_.upright(jpeg_->decode({0, 0, stored_.height, stored_.width}, shrink, channels));
    const bool webp = is_webp(bytes_);
    if (!webp && (!background || bytes_.starts_with("\xff\xd8"))) return orientation_.upright(by_stb(channels));
    return orientation_.upright(detail::flatten_alpha(webp ? Webp::decode(bytes_) : by_stb(4), background, channels));
  }

  Tensor crop(const Preprocessing& preprocessing, const Cropping& cropping, Random& random) {
    const int64_t channels = preprocessing.channels();
    const Extent size = preprocessing.size, picture = orientation_.turn(stored_);
    const auto shrink_to = [](Extent from, int64_t height, int64_t width) {
      int shrink = 8;
      while (shrink > 1 && (from.height < shrink * height || from.width < shrink * width)) shrink /= 2;
      return shrink;
    };
    if (!jpeg_ || cropping.kind != Augmentation::resized_crop) {
      // Evaluation should see the pixels that other programs see, so only a vast picture is shrunk, and not by much.
      const auto side = static_cast<int64_t>(4 * static_cast<double>(std::max(size.height, size.width)) /
                                             preprocessing.crop_fraction);
      return crop_image(whole(channels, preprocessing.background, area() > large ? shrink_to(picture, side, side) : 1),
                        preprocessing, cropping, random);
    }
    const auto [part, flip] = random_part(picture, cropping.variations, random);
    const int shrink = shrink_to({part.height, part.width}, size.height, size.width);
    const Tensor pixels = orientation_.upright(jpeg_->decode(orientation_.locate(part, stored_), shrink, channels));
    return resize_part(pixels, {0, 0, pixels.shape()[0], pixels.shape()[1]}, size, flip);
  }

 private:
  static constexpr int64_t large = 1 << 24;  // pixels; such pictures take turns, which bounds the loader's memory

  int64_t area() const { return stored_.height * stored_.width; }

  Tensor by_stb(int64_t channels) const {
    Reader reader{bytes_};
    const stbi_io_callbacks callbacks{Reader::read, Reader::skip, Reader::ended};
    int width = 0;
    int height = 0;
    int stored_channels = 0;
    const std::unique_ptr<stbi_uc, void (*)(void*)> stored(
        stbi_load_from_callbacks(&callbacks, &reader, &width, &height, &stored_channels, static_cast<int>(channels)),
        stbi_image_free);
    insist(!reader.starved, "the file is cut off");
    if (stored == nullptr)
      insist(false, "it is damaged (", stbi_failure_reason() != nullptr ? stbi_failure_reason() : "unknown", ")");
    Tensor pixels = Tensor::empty({height, width, channels}, DType::uint8, Device::cpu());
    std::memcpy(pixels.mutable_data<uint8_t>(), stored.get(), pixels.bytes());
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
                    const Cropping& cropping, Random& random) {
  return blaming(name + ": cannot decode the image: ", ".",
                 [&] { return Encoded(bytes).crop(preprocessing, cropping, random); });
}

Tensor read_image(const std::string& path, int64_t channels) {
  detail::require(channels == 1 || channels == 3, "read_image", "an image has 1 or 3 channels, not ", channels, ".");
  const std::string bytes = read_encoded(path);
  return blaming(path + ": cannot decode the image: ", ".", [&] { return Encoded(bytes).whole(channels); });
}

Tensor read_image(const std::string& path, const Preprocessing& preprocessing) {
  preprocessing.check();
  Random unused;
  return crop_encoded(path, read_encoded(path), preprocessing, Augmentation::none, unused);
}

std::string jpeg_decoder() { return Jpeg::available ? "libjpeg-turbo" : "stb_image"; }

}  // namespace spool::data

spool::Tensor spool::detail::flatten_alpha(const Tensor& rgba, const std::optional<data::Colour>& background,
                                           int64_t channels) {
  Tensor pixels = Tensor::empty({rgba.shape()[0], rgba.shape()[1], channels}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  const data::Colour behind = background.value_or(data::Colour());
  for (const uint8_t *from = rgba.data<uint8_t>(), *end = from + rgba.size(); from != end; from += 4) {
    const int alpha = background ? from[3] : 255;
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

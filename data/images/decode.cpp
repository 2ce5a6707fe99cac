// Image files to pixels: their orientation, and the choice between libjpeg-turbo and stb_image.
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

/// An unsigned number of `size` bytes; what lies beyond the end reads as 0.
uint64_t number_at(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    const size_t position = at + (big_endian ? i : size - 1 - i);
    value = value << 8 | (position < bytes.size() ? static_cast<uint8_t>(bytes[position]) : 0U);
  }
  return value;
}

/// The orientation, 1 to 8, in the first directory of an EXIF block.
int exif_orientation(std::string_view tiff) {
  const auto read = [&](size_t at, size_t size) { return number_at(tiff, at, size, tiff.starts_with("MM")); };
  const size_t directory = read(4, 4);
  for (size_t entry = 0; entry < read(directory, 2); ++entry) {
    const size_t at = directory + 2 + 12 * entry;
    const uint64_t value = read(at + 8, 2);
    if (read(at, 2) == 0x112 && 1 <= value && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Layout inspect_jpeg(std::string_view bytes) {
  Layout layout{.whole = false};
  for (size_t at = bytes.find('\xff', 2); at < bytes.size(); at = bytes.find('\xff', at)) {
    const uint64_t marker = number_at(bytes, at + 1, 1);
    if (marker == 0xff || marker == 0) {  // filling
      ++at;
      continue;
    }
    if (marker == 0xda) {  // the first scan; no end marker can occur inside the coded data
      layout.whole = bytes.substr(at).rfind("\xff\xd9") != std::string_view::npos;
      break;
    }
    const std::string_view segment = bytes.substr(std::min(at + 4, bytes.size()), number_at(bytes, at + 2, 2) - 2);
    if (marker == 0xe1 && segment.starts_with(std::string_view("Exif\0\0", 6)))
      layout.orientation = exif_orientation(segment.substr(6));
    at += 2 + number_at(bytes, at + 2, 2);
  }
  return layout;
}

Layout inspect_png(std::string_view bytes) {
  for (size_t at = 8; at + 8 <= bytes.size(); at += 12 + number_at(bytes, at, 4)) {
    if (bytes.substr(at + 4, 4) == "eXIf") return {exif_orientation(bytes.substr(at + 8, number_at(bytes, at, 4)))};
  }
  return {};
}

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

/// Why the bytes are no picture that we read, or nothing if they begin like one.
std::string format_problem(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  if (begins_like_image(bytes)) return "";
  const auto has = [&](size_t at, std::string_view word) {
    return bytes.size() > at && bytes.substr(at).starts_with(word);
  };
  const char* kind = has(8, "WEBP")                  ? "WebP"
                     : has(4, "ftyp")                ? "HEIC or AVIF"
                     : has(0, "II*") || has(0, "MM") ? "TIFF"
                                                     : nullptr;
  if (kind == nullptr) return "it is not a JPEG, PNG, BMP or GIF image";
  return detail::text("it is ", kind, ", which spool does not read; `magick mogrify -format jpg FILE` converts it");
}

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
  explicit Encoded(std::string_view bytes) : bytes_(bytes), layout_(inspect(bytes)), orientation_(layout_.orientation) {
    const std::string problem = format_problem(bytes);
    insist(problem.empty(), problem);
    insist(layout_.whole, "the file is cut off");
    if (Jpeg::available && bytes.starts_with("\xff\xd8")) {
      stored_ = jpeg_.emplace(bytes).size();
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

  Tensor whole(int64_t channels, int shrink = 1) {
    return orientation_.upright(jpeg_ ? jpeg_->decode({0, 0, stored_.height, stored_.width}, shrink, channels)
                                      : by_stb(channels));
  }

  Tensor crop(const Preprocessing& preprocessing, Augmentation augmentation, Random& random) {
    const int64_t channels = preprocessing.channels();
    const Extent size = preprocessing.size, picture = orientation_.turn(stored_);
    const auto shrink_to = [](Extent from, int64_t height, int64_t width) {
      int shrink = 8;
      while (shrink > 1 && (from.height < shrink * height || from.width < shrink * width)) shrink /= 2;
      return shrink;
    };
    if (!jpeg_ || augmentation != Augmentation::resized_crop) {
      // Evaluation should see the pixels that other programs see, so only a vast picture is shrunk, and not by much.
      const auto side = static_cast<int64_t>(4 * static_cast<double>(std::max(size.height, size.width)) /
                                             preprocessing.crop_fraction);
      return crop_image(whole(channels, area() > large ? shrink_to(picture, side, side) : 1), preprocessing,
                        augmentation, random);
    }
    const auto [part, flip] = random_part(picture, random);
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
  Layout layout_;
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

bool begins_like_image(std::string_view bytes) {
  return bytes.starts_with("\xff\xd8") || bytes.starts_with("\x89PNG") || bytes.starts_with("BM") ||
         bytes.starts_with("GIF8");
}

Layout inspect(std::string_view bytes) {
  return bytes.starts_with("\xff\xd8")  ? inspect_jpeg(bytes)
         : bytes.starts_with("\x89PNG") ? inspect_png(bytes)
                                        : Layout();
}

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
                    Augmentation augmentation, Random& random) {
  return blaming(name + ": cannot decode the image: ", ".",
                 [&] { return Encoded(bytes).crop(preprocessing, augmentation, random); });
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

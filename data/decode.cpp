// Image files to pixels, through stb_image.
#include <cstring>
#include <spool/core/io/file.hpp>
#include <spool/data/image.hpp>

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

/// What stb_image does not tell of a JPEG.
struct JpegLayout {
  int orientation = 1;
  bool whole = false;
};

JpegLayout inspect_jpeg(std::string_view bytes) {
  JpegLayout layout;
  for (size_t at = bytes.find('\xff', 2); at < bytes.size(); at = bytes.find('\xff', at)) {
    const uint64_t marker = number_at(bytes, at + 1, 1);
    if (marker == 0xff || marker == 0) {  // filling
      ++at;
      continue;
    }
    if (marker == 0xda) {  // the first scan; no end marker can occur inside the coded data
      layout.whole = bytes.find("\xff\xd9", at) != std::string_view::npos;
      break;
    }
    const std::string_view segment = bytes.substr(std::min(at + 4, bytes.size()), number_at(bytes, at + 2, 2) - 2);
    if (marker == 0xe1 && segment.starts_with(std::string_view("Exif\0\0", 6)))
      layout.orientation = exif_orientation(segment.substr(6));
    at += 2 + number_at(bytes, at + 2, 2);
  }
  return layout;
}

/// Copies stored pixels the way up that an EXIF orientation says.
Tensor upright(const uint8_t* stored, int64_t height, int64_t width, int64_t channels, int orientation) {
  const bool turned = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;  // of the stored picture
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Tensor pixels =
      Tensor::empty({turned ? width : height, turned ? height : width, channels}, DType::uint8, Device::cpu());
  auto* to = pixels.mutable_data<uint8_t>();
  if (orientation == 1) {
    std::memcpy(to, stored, pixels.bytes());
    return pixels;
  }
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t from = (flip_y ? height - 1 - y : y) * width + (flip_x ? width - 1 - x : x);
      std::copy_n(stored + from * channels, channels, to + (turned ? x * height + y : y * width + x) * channels);
    }
  }
  return pixels;
}

/// Why the bytes are no picture that we read, or nothing if they begin like one.
std::string format_problem(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  for (const char* start : {"\xff\xd8", "\x89PNG", "BM", "GIF8"}) {
    if (bytes.starts_with(start)) return "";
  }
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

Tensor decode(const std::string& path, std::string_view bytes, int64_t channels) {
  const auto check = [&](bool holds, const auto&... cause) {
    detail::require(holds, path, "cannot decode the image: ", cause..., ".");
  };
  const auto reason = [] { return stbi_failure_reason() != nullptr ? stbi_failure_reason() : "unknown"; };
  const std::string problem = format_problem(bytes);
  check(problem.empty(), problem);
  const JpegLayout jpeg = bytes.starts_with("\xff\xd8") ? inspect_jpeg(bytes) : JpegLayout{.whole = true};
  check(jpeg.whole, "the file is cut off");

  int width = 0;
  int height = 0;
  int stored_channels = 0;
  check(stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(bytes.data()), static_cast<int>(bytes.size()), &width,
                              &height, &stored_channels) != 0,
        "its header is damaged, or claims over ", most_pixels, " pixels");
  const int64_t area = std::abs(int64_t{width} * height);
  check(0 < area && area <= most_pixels, "it has ", width, "x", height, " pixels, and the limit is ", most_pixels);

  Reader reader{bytes};
  const stbi_io_callbacks callbacks{Reader::read, Reader::skip, Reader::ended};
  const std::unique_ptr<stbi_uc, void (*)(void*)> stored(
      stbi_load_from_callbacks(&callbacks, &reader, &width, &height, &stored_channels, static_cast<int>(channels)),
      stbi_image_free);
  check(!reader.starved, "the file is cut off");
  check(stored != nullptr, "it is damaged (", reason(), ")");
  return upright(stored.get(), height, width, channels, jpeg.orientation);
}

}  // namespace

Tensor read_image(const std::string& path, int64_t channels) {
  detail::require(channels == 1 || channels == 3, "read_image", "an image has 1 or 3 channels, not ", channels, ".");
  try {
    const detail::InputFile file(path);
    detail::require(file.size() <= INT32_MAX, path, "an image file may have at most 2 GiB.");
    return decode(path, file.read(0, file.size()), channels);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw BadSample(error.what());
  }
}

}  // namespace spool::data

// What an image file says before it is decoded: its format, its orientation, and whether it is sound.
#include <zlib.h>

#include <spool/data/images/decode.hpp>

namespace spool::data {
namespace {

constexpr const char* cut_off = "the file is cut off";
constexpr std::string_view exif_mark("Exif\0\0", 6);

bool has_at(std::string_view bytes, size_t at, std::string_view word) {
  return bytes.size() > at && bytes.substr(at).starts_with(word);
}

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

Header inspect_jpeg(std::string_view bytes) {
  Header header{.problem = cut_off};
  for (size_t at = bytes.find('\xff', 2); at < bytes.size(); at = bytes.find('\xff', at)) {
    const uint64_t marker = number_at(bytes, at + 1, 1);
    if (marker == 0xff || marker == 0) {  // filling
      ++at;
      continue;
    }
    if (marker == 0xda) {  // the first scan; no end marker can occur inside the coded data
      header.first_scan = at;
      if (bytes.substr(at).rfind("\xff\xd9") != std::string_view::npos) header.problem = "";
      break;
    }
    const std::string_view segment = bytes.substr(std::min(at + 4, bytes.size()), number_at(bytes, at + 2, 2) - 2);
    if (marker == 0xe1 && segment.starts_with(exif_mark))
      header.orientation = exif_orientation(segment.substr(exif_mark.size()));
    at += 2 + number_at(bytes, at + 2, 2);
  }
  return header;
}

/// Each chunk is its length, its kind, its content and a checksum. stb_image tests no checksum, so those of the chunks
/// that decide the pixels are tested here.
Header inspect_png(std::string_view bytes) {
  constexpr size_t depth = 24, colour_type = 25;
  Header header{.deep = number_at(bytes, depth, 1) == 16, .opaque = number_at(bytes, colour_type, 1) < 4};
  for (size_t at = 8, length = 0; at + 8 <= bytes.size(); at += 12 + length) {
    length = number_at(bytes, at, 4);
    const std::string_view chunk = bytes.substr(at + 4, 4 + length), kind = chunk.substr(0, 4);
    if (kind == "IEND") break;
    if (at + 12 + length > bytes.size()) return {.problem = cut_off};
    if (kind == "tRNS") header.opaque = false;
    if (kind == "eXIf") header.orientation = exif_orientation(chunk.substr(4));
    if ((kind == "IHDR" || kind == "PLTE" || kind == "tRNS" || kind == "IDAT") &&
        crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()) != number_at(bytes, at + 8 + length, 4))
      return {.problem = detail::text("it is damaged: the checksum of its ", kind, " chunk at byte ", at, " is wrong")};
  }
  return header;
}

/// Each chunk is its kind, its length and its content, padded to an even size.
Header inspect_webp(std::string_view bytes) {
  Header header;
  for (size_t at = 12, length = 0; at + 8 <= bytes.size(); at += 8 + length + length % 2) {
    length = number_at(bytes, at + 4, 4, false);
    const std::string_view content = bytes.substr(at + 8, length);
    if (has_at(bytes, at, "EXIF"))
      header.orientation = exif_orientation(content.substr(content.starts_with(exif_mark) ? exif_mark.size() : 0));
    if (has_at(bytes, at, "ANIM")) header.problem = "it is an animated WebP, and spool reads only still ones";
  }
  if (number_at(bytes, 4, 4, false) + 8 > bytes.size()) header.problem = cut_off;
  return header;
}

Header inspect_bmp(std::string_view bytes) {
  const uint64_t compression = number_at(bytes, 14, 4, false) >= 40 ? number_at(bytes, 30, 4, false) : 0;
  if (compression != 1 && compression != 2) return {};
  return {.problem =
              "it is a BMP with run-length encoding (RLE), which spool does not read; ImageMagick's "
              "`mogrify -compress none FILE` unpacks it"};
}

}  // namespace

bool is_webp(std::string_view bytes) { return bytes.starts_with("RIFF") && has_at(bytes, 8, "WEBP"); }

bool begins_like_image(std::string_view bytes) {
  return bytes.starts_with("\xff\xd8") || bytes.starts_with("\x89PNG") || bytes.starts_with("BM") ||
         bytes.starts_with("GIF8") || is_webp(bytes);
}

Header inspect(std::string_view bytes) {
  if (bytes.empty()) return {.problem = "the file is empty"};
  if (bytes.starts_with("\xff\xd8")) return inspect_jpeg(bytes);
  if (bytes.starts_with("\x89PNG")) return inspect_png(bytes);
  if (is_webp(bytes)) return inspect_webp(bytes);
  if (bytes.starts_with("BM")) return inspect_bmp(bytes);
  if (begins_like_image(bytes)) return {};
  const bool tiff = bytes.starts_with("II*") || bytes.starts_with("MM");
  if (!tiff && !has_at(bytes, 4, "ftyp")) return {.problem = "it is not a JPEG, PNG, WebP, BMP or GIF image"};
  return {.problem = detail::text("it is ", tiff ? "TIFF" : "HEIC or AVIF",
                                  ", which spool does not read; ImageMagick's `mogrify -format jpg FILE` converts it")};
}

}  // namespace spool::data

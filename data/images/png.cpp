// Writes PNG files: a signature, then chunks for the header, the deflated rows and the end.
#include <zlib.h>

#include <spool/core/io/file_system.hpp>
#include <spool/data/image.hpp>

namespace spool::data {
namespace {

std::string four_bytes(uint64_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16), static_cast<char>(number >> 8),
          static_cast<char>(number)};
}

/// `content` begins with the four letters of its kind.
std::string png_chunk(const std::string& content) {
  return four_bytes(content.size() - 4) + content +
         four_bytes(crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()));
}

}  // namespace

std::string encode_png(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  detail::require(pixels.dtype() == DType::uint8 && shape.rank() == 3 && (shape[2] == 1 || shape[2] == 3) &&
                      0 < pixels.size() && pixels.size() <= 1 << 29,
                  "write_png", "the picture is ", pixels.dtype(), " ", shape,
                  ", but must be uint8 (H, W, 3) or (H, W, 1), of up to 512 MiB. From floats in [0, 1]: (x * "
                  "255).to(DType::uint8).");
  const Tensor host = pixels.to(Device::cpu());
  const int64_t row = shape[1] * shape[2];
  std::vector<Bytef> rows(shape[0] * (row + 1));  // each begins with 0, for no filter
  for (int64_t y = 0; y < shape[0]; ++y) std::copy_n(host.data<uint8_t>() + y * row, row, &rows[y * (row + 1) + 1]);
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data(), rows.size()) != Z_OK)
    throw std::bad_alloc();
  packed.resize(size);
  const std::string form{8, shape[2] == 3 ? '\2' : '\0', 0, 0, 0};  // bits, colour, and three methods
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR" + four_bytes(shape[1]) + four_bytes(shape[0]) + form) +
         png_chunk("IDAT" + packed) + png_chunk("IEND");
}

void write_png(const std::string& path, const Tensor& pixels) { file_system(path).write(path, {encode_png(pixels)}); }

}  // namespace spool::data

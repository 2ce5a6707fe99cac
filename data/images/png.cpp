// Writes PNG files, through stb_image_write.
#include <spool/core/io/file_system.hpp>
#include <spool/data/image.hpp>

#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

namespace spool::data {

std::string encode_png(const Tensor& pixels) {
  const Shape& shape = pixels.shape();
  detail::require(pixels.dtype() == DType::uint8 && shape.rank() == 3 && (shape[2] == 1 || shape[2] == 3) &&
                      0 < pixels.size() && pixels.size() <= 1 << 29,
                  "write_png", "the picture is ", pixels.dtype(), " ", shape,
                  ", but must be uint8 (H, W, 3) or (H, W, 1), of up to 512 MiB. From floats in [0, 1]: (x * "
                  "255).to(DType::uint8).");
  const Tensor host = pixels.to(Device::cpu());
  const auto size = [&](int axis) { return static_cast<int>(shape[axis]); };
  const auto take = [](void* to, void* bytes, int count) {
    static_cast<std::string*>(to)->append(static_cast<char*>(bytes), count);
  };
  std::string file;
  if (stbi_write_png_to_func(take, &file, size(1), size(0), size(2), host.data<uint8_t>(), 0) == 0)
    throw std::bad_alloc();
  return file;
}

void write_png(const std::string& path, const Tensor& pixels) { file_system(path).write(path, {encode_png(pixels)}); }

}  // namespace spool::data

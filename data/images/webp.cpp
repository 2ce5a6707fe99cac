#include <spool/data/images/decode.hpp>

#include <webp/decode.h>

namespace spool::data {

Extent Webp::size(std::string_view bytes) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), &width, &height) == 0)
    throw Error("its WebP header is damaged");
  return {height, width};
}

Tensor Webp::decode(std::string_view bytes) {
  const auto [height, width] = size(bytes);
  Tensor pixels = Tensor::empty({height, width, 4}, DType::uint8, Device::cpu());
  if (WebPDecodeRGBAInto(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), pixels.mutable_data<uint8_t>(),
                         pixels.bytes(), static_cast<int>(4 * width)) == nullptr)
    throw Error("its WebP data is damaged");
  return pixels;
}

}  // namespace spool::data

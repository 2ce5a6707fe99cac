// Writes the formats that the tests read, with no help from the library's readers.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <string>

namespace spool::test {

inline std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

/// With its length before it and its CRC-32 after it.
inline std::string png_chunk(const std::string& type, const std::string& data) {
  const auto big_endian = [](uint64_t value) {
    const std::string bytes = little_endian(value, 4);
    return std::string(bytes.rbegin(), bytes.rend());
  };
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), static_cast<uInt>(body.size())));
}

/// With its masked CRC-32C after it, computed bit by bit.
inline std::string checksummed(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc % 2 == 1 ? crc / 2 ^ 0x82f63b78 : crc / 2;
  }
  return bytes + little_endian((~crc >> 15 | ~crc << 17) + 0xa282ead8, 4);
}

inline std::string record_of(const std::string& data) {
  return checksummed(little_endian(data.size(), 8)) + checksummed(data);
}

inline std::string varint(uint64_t value) {
  return value < 128 ? std::string{static_cast<char>(value)} : static_cast<char>(value | 128) + varint(value / 128);
}

inline std::string field(int number, const std::string& bytes) {
  return varint(8 * number + 2) + varint(bytes.size()) + bytes;
}
inline std::string feature(const std::string& key, int kind, const std::string& list) {
  return field(1, field(1, key) + field(2, field(kind, list)));
}

/// A tf.Example. Numbers in a list may be packed into one field, or not.
inline std::string example_of(const std::string& image, int64_t label, const std::string& image_key = "image/encoded",
                              const std::string& label_key = "image/class/label", bool packed = true) {
  return field(1, feature("box", 2, field(1, std::string(8, '\0'))) + feature(image_key, 1, field(1, image)) +
                      feature(label_key, 3, packed ? field(1, varint(label)) : "\x08" + varint(label)));
}

}  // namespace spool::test

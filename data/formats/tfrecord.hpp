// Private: TensorFlow's record files, and the tf.Example messages in them.
//
// A record is its length as 8 bytes, a checksum of those, the data, and a checksum of that, all little-endian.
#pragma once

#include <map>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

/// CRC-32C, rotated right by 15 bits, plus 0xa282ead8.
uint32_t masked_checksum(std::string_view bytes);

class RecordReader {
 public:
  static constexpr int64_t header_bytes = 12, footer_bytes = 4, largest = int64_t{1} << 30;

  /// Plain, gzip or zlib, by its content.
  explicit RecordReader(const detail::InputFile& file);

  /// Whether it begins with a record.
  static bool recognises(const std::string& path);

  /// The next record's data, or nothing at the end. An error names the file, the record and its offset.
  std::optional<std::string> next();
  /// The data of a whole record, after checking it.
  static std::string_view unwrap(const std::string& place, std::string_view record);

  bool packed() const { return packed_; }
  /// Of the record that `next` last gave: "file, record 7 at byte 1234".
  std::string place() const { return place_of(file_.path(), number_, offset_); }
  int64_t offset() const { return offset_; }
  static std::string place_of(const std::string& path, int64_t number, int64_t offset);

 private:
  const detail::InputFile& file_;
  bool packed_;
  Stream stream_;
  int64_t number_ = -1, offset_ = 0;
};

/// A feature's values, of which only one kind is there. They point into the message.
struct Feature {
  std::vector<std::string_view> bytes;
  std::vector<int64_t> integers;
  std::vector<float> floats;
};

/// `place` opens the error if the message is no tf.Example.
std::map<std::string_view, Feature> parse_example(const std::string& place, std::string_view message);

}  // namespace spool::data

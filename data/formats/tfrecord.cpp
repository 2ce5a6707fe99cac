#include <spool/data/formats/tfrecord.hpp>

#include <array>
#include <spool/core/io/limits.hpp>
#include <spool/core/io/protobuf.hpp>

namespace spool::data {

using detail::require;
using protobuf::Fields;
using protobuf::number_from;

namespace {

/// Table k holds the remainder of each byte with k zero bytes after it, so that eight bytes are taken at once.
constexpr auto crc_tables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 == 1 ? 0x82f63b78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

bool is_header(std::string_view bytes) {
  return bytes.size() >= RecordReader::header_bytes &&
         masked_checksum(bytes.substr(0, 8)) == number_from<uint32_t>(bytes.substr(8));
}

bool is_packed(const detail::InputFile& file) {
  const std::string start = file.read(0, std::min(file.size(), RecordReader::header_bytes));
  const bool zlib = start.size() > 1 && start[0] == 0x78 && (0x7800 + static_cast<uint8_t>(start[1])) % 31 == 0;
  return !is_header(start) && (start.starts_with("\x1f\x8b") || zlib);
}

/// Its field 1 is a list of bytes, 2 of floats, 3 of integers. Numbers may be packed into one field, or not.
Feature parse_feature(Fields kinds) {
  Feature feature;
  while (kinds.next()) {
    for (Fields list = kinds.inside(); list.next();) {
      if (list.field != 1) continue;
      if (kinds.field == 1) feature.bytes.push_back(list.bytes);
      if (kinds.field == 2) list.append_to(feature.floats);
      if (kinds.field == 3) list.append_to(feature.integers);
    }
  }
  return feature;
}

}  // namespace

uint32_t masked_checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = number_from<uint64_t>(bytes) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= crc_tables[7 - k][word >> (8 * k) & 255];
  }
  for (const char byte : bytes) crc = crc >> 8 ^ crc_tables[0][(crc ^ static_cast<uint8_t>(byte)) & 255];
  return (~crc >> 15 | ~crc << 17) + 0xa282ead8;
}

RecordReader::RecordReader(const detail::InputFile& file)
    : file_(file), packed_(is_packed(file)), stream_(file, packed_) {}

bool RecordReader::recognises(const std::string& path) {
  const std::string start = file_system(path).read(path, 0, 16 << 10);
  const detail::InputFile file(path, start);
  return is_header(RecordReader(file).stream_.read(header_bytes));
}

std::string RecordReader::place_of(const std::string& path, int64_t number, int64_t offset) {
  return detail::text(path, ", record ", number, " at byte ", offset);
}

std::optional<std::string> RecordReader::next() {
  ++number_;
  offset_ = stream_.position();
  std::string record = stream_.read(header_bytes);
  if (record.empty() && !stream_.broken()) return std::nullopt;
  const auto require_size = [&](int64_t bytes) {
    require(std::ssize(record) == bytes, place(), "the file is ", packed_ ? "damaged or " : "",
            "cut off here. Copy or download it again.");
  };
  require_size(header_bytes);
  require(is_header(record), place(),
          "the checksum of its length is wrong: the file is damaged, or is no TFRecord file.");
  const auto length = number_from<uint64_t>(record);
  require(length <= largest, place(), "it claims ", length, " bytes, and the limit is 1 GiB.");
  detail::require_room(file_.path(), 4 * static_cast<int64_t>(length));
  record += stream_.read(static_cast<int64_t>(length) + footer_bytes);
  require_size(header_bytes + static_cast<int64_t>(length) + footer_bytes);
  return std::string(unwrap(place(), record));
}

std::string_view RecordReader::unwrap(const std::string& place, std::string_view record) {
  const bool framed = record.size() >= header_bytes + footer_bytes && is_header(record) &&
                      number_from<uint64_t>(record) == record.size() - header_bytes - footer_bytes;
  const std::string_view data = framed ? record.substr(header_bytes, record.size() - header_bytes - footer_bytes) : "";
  require(framed && masked_checksum(data) == number_from<uint32_t>(record.substr(record.size() - footer_bytes)), place,
          "its checksum is wrong: the file is damaged. Copy or download it again.");
  return data;
}

// An Example's field 1 holds the features; their field 1 repeats, with a key in field 1 and a Feature in field 2.
std::map<std::string_view, Feature> parse_example(const std::string& place, std::string_view message) {
  std::map<std::string_view, Feature> features;
  for (Fields example(place, "the record is not a tf.Example.", message); example.next();) {
    for (Fields entries = example.inside(); example.field == 1 && entries.next();) {
      std::pair<std::string_view, Feature> entry;
      for (Fields pair = entries.inside(); entries.field == 1 && pair.next();) {
        if (pair.field == 1) entry.first = pair.bytes;
        if (pair.field == 2) entry.second = parse_feature(pair.inside());
      }
      if (entries.field == 1) features[entry.first] = std::move(entry.second);
    }
  }
  return features;
}

}  // namespace spool::data

// Private: the wire format of protocol buffers, under TFRecords, TensorBoard's events and ONNX. A message is a run of
// fields, each a number and a kind of value in one varint, then that value.
#pragma once

#include <cstring>
#include <spool/core/error.hpp>
#include <vector>

namespace spool::protobuf {

/// The first bytes, as a little-endian number.
template <class T>
T number_from(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

template <class T>
std::string raw(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Reads the fields of a message, one after another.
class Fields {
 public:
  /// Damage is the error "place: complaint".
  Fields(const std::string& place, const char* complaint, std::string_view message)
      : place_(place), complaint_(complaint), rest_(message) {}

  uint64_t field = 0;
  int64_t integer = 0;
  std::string_view bytes;  // of any other kind of field

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t tag = varint(), kind = tag % 8;
    check(kind <= 2 || kind == 5);
    field = tag / 8;
    is_integer_ = kind == 0;
    integer = is_integer_ ? static_cast<int64_t>(varint()) : 0;
    const uint64_t size = is_integer_ ? 0 : kind == 2 ? varint() : kind == 1 ? 8 : 4;
    check(size <= rest_.size());
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  Fields inside() const { return {place_, complaint_, bytes}; }

  /// The numbers of a list may be packed into one field, or each have its own.
  void append_to(std::vector<int64_t>& list) const {
    if (is_integer_) list.push_back(integer);
    for (Fields packed = inside(); !packed.rest_.empty();) list.push_back(static_cast<int64_t>(packed.varint()));
  }
  template <class Float>
  void append_to(std::vector<Float>& list) const {
    for (size_t at = 0; at + sizeof(Float) <= bytes.size(); at += sizeof(Float))
      list.push_back(number_from<Float>(bytes.substr(at)));
  }

 private:
  void check(bool holds) const { detail::require(holds, place_, complaint_); }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      check(!rest_.empty() && shift < 64);
      const auto byte = static_cast<uint8_t>(rest_[0]);
      rest_.remove_prefix(1);
      value |= uint64_t{byte % 128U} << shift;
      if (byte < 128) return value;
    }
  }

  const std::string& place_;
  const char* complaint_;
  std::string_view rest_;
  bool is_integer_ = false;
};

// Each of these gives one field. A message is their sum.

inline std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}
inline std::string integer_field(uint64_t field, int64_t value) { return varint(8 * field) + varint(value); }
inline std::string double_field(uint64_t field, double value) { return varint(8 * field + 1) + raw(value); }
inline std::string float_field(uint64_t field, float value) { return varint(8 * field + 5) + raw(value); }
inline std::string bytes_field(uint64_t field, std::string_view bytes) {
  return (varint(8 * field + 2) + varint(bytes.size())).append(bytes);
}

}  // namespace spool::protobuf

// Digest: a short code that tells one text from another. Stored runs hold these codes, so they must never change.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace spool {

/// 64-bit FNV-1a. It is no defence against someone who looks for a collision.
class Digest {
 public:
  Digest& add(std::string_view text) {
    for (const unsigned char byte : text) state_ = (state_ ^ byte) * prime;
    state_ *= prime;  // a zero byte ends the text
    return *this;
  }

  uint64_t value() const { return state_; }

  /// 16 hexadecimal digits.
  std::string text() const {
    std::string digits;
    for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[state_ >> shift & 15];
    return digits;
  }

 private:
  static constexpr uint64_t prime = 0x100000001b3;
  uint64_t state_ = 0xcbf29ce484222325;
};

}  // namespace spool

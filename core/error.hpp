// The exceptions that spool throws, and how their messages are put together.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace spool {

/// Cuts passwords and queries, which may be signatures, out of the web addresses in a text.
std::string without_secrets(std::string text);
/// A text for a terminal: control characters, but for those in `kept`, are written as JSON writes them, as in \u001b.
std::string printable(std::string_view text, std::string_view kept = "");
/// Quoted, if need be, so that a shell takes it as it is.
std::string shell_word(const std::string& text);

/// A wrong call or bad input. Failures of the machine, such as a full disk, are `std::system_error`.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A tensor that does not fit in the memory that is free.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// While it lives, this thread's errors, recorded ops and profile entries name `layer`, which must outlive it.
class InLayer {
 public:
  [[nodiscard]] explicit InLayer(std::string_view layer);
  ~InLayer();
  InLayer(const InLayer&) = delete;
  InLayer& operator=(const InLayer&) = delete;

  static std::string_view current();

 private:
  std::string_view outer_;
};

namespace detail {

/// A part of a message, which is turned into text only if it is needed: a string, a number (with six significant
/// digits, whatever the locale), or anything that has a `to_string`.
class Piece {
 public:
  Piece(const char* letters) : value_(letters), print_(print_letters) {}
  template <class T>
  requires(!std::is_convertible_v<T, const char*>) Piece(const T& value) : value_(&value), print_(print<T>) {}
  std::string text() const { return print_(value_); }

 private:
  static std::string print_letters(const void* letters);
  static std::string print_number(double value);
  template <class T>
  static std::string print(const void* address) {
    const T& value = *static_cast<const T*>(address);
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      return std::string(value);
    } else if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      return print_number(value);
    } else {
      return to_string(value);
    }
  }

  const void* value_;
  std::string (*print_)(const void*);
};

std::string join(std::initializer_list<Piece> pieces);

template <class... Parts>
std::string text(const Parts&... parts) {
  return join({parts...});
}

[[noreturn]] void throw_error(std::string_view op, std::initializer_list<Piece> pieces);

/// Throws "op in layer: parts".
template <class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
  throw_error(op, {parts...});
}

template <class... Parts>
void require(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    throw_error(op, {parts...});
  }
}

}  // namespace detail
}  // namespace spool

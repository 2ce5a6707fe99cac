// The exceptions that spool throws, and how their messages are put together.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace spool {

namespace detail {
/// Cuts passwords and queries, which may be signatures, out of the web addresses in a text.
std::string without_secrets(std::string text);
}  // namespace detail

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

namespace detail {

/// Six significant digits, whatever the locale.
std::string number_text(double value);

/// Joins strings, numbers and anything that has a `to_string`.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string joined;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<Part, std::string_view>) {
      joined += part;
    } else if constexpr (std::is_integral_v<Part>) {
      joined += std::to_string(part);
    } else if constexpr (std::is_floating_point_v<Part>) {
      joined += number_text(part);
    } else {
      joined += to_string(part);
    }
  };
  (append(parts), ...);
  return joined;
}

/// While it lives, this thread's errors and profile entries name `layer`, which must outlive it.
class InLayer {
 public:
  explicit InLayer(std::string_view layer);
  ~InLayer();
  InLayer(const InLayer&) = delete;
  InLayer& operator=(const InLayer&) = delete;

  static std::string_view current();

 private:
  std::string_view outer_;
};

/// Throws "op in layer: parts".
template <class... Parts>
[[noreturn]] void fail(std::string_view op, const Parts&... parts) {
  const std::string_view layer = InLayer::current();
  throw Error(without_secrets(text(op, layer.empty() ? "" : " in ", layer, ": ", parts...)));
}

template <class... Parts>
void require(bool holds, std::string_view op, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail(op, parts...);
  }
}

}  // namespace detail
}  // namespace spool

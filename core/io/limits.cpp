#include <spool/core/io/limits.hpp>

#include <algorithm>
#include <spool/core/backend/system.hpp>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>

namespace spool::detail {

void require_room(const std::string& name, int64_t bytes) {
  if (bytes < (32 << 20)) return;  // asking the system takes longer than reading a small file
  const int64_t memory = available_memory(), addresses = free_address_space(), free = std::min(memory, addresses);
  if (bytes <= free) return;
  throw OutOfMemory(without_secrets(text(
      printable(name), ": reading it needs at least ", bytes >> 20, " MiB of memory, but the limit is the ", free >> 20,
      " MiB that are free", addresses < INT64_MAX ? " under ulimit" : "", ". Use a smaller input, or more memory.")));
}

void require_parsable(const std::string& name, const char* what, std::string_view json) {
  constexpr int64_t deepest = 8, bytes_per_value = 96;
  int64_t depth = 0, values = 0;
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (quoted && letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (opens || letter == ',') ++values;
    if (opens) require(++depth <= deepest, name, what, " is damaged: it nests more than ", deepest, " deep.");
    if (letter == ']' || letter == '}') --depth;
  }
  require_room(name, 2 * std::ssize(json) + bytes_per_value * values);
}

}  // namespace spool::detail

// Bytes to UTF-8, through iconv.
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <spool/core/error.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {
namespace {

/// iconv's name, or "" for UTF-8. Without a byte-order mark, UTF-16 shows by the zero bytes of its spaces and line
/// ends.
std::string unicode_form(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  size_t zeros[2] = {};
  const size_t sample = std::min<size_t>(bytes.size(), 4096);
  for (size_t at = 0; at < sample; ++at) zeros[at % 2] += bytes[at] == 0 ? 1 : 0;
  const bool utf16 =
      bytes.size() % 2 == 0 && std::max(zeros[0], zeros[1]) > 4 * std::min(zeros[0], zeros[1]) + sample / 16 + 1;
  return !utf16 ? "" : zeros[0] > zeros[1] ? "UTF-16BE" : "UTF-16LE";
}

}  // namespace

std::string to_utf8(std::string_view bytes, const std::string& encoding, const std::string& name, int64_t first_line) {
  const std::string from = encoding.empty() ? unicode_form(bytes) : encoding;
  if (from.empty()) return std::string(bytes);
  iconv_t opened = iconv_open("UTF-8", from.c_str());
  detail::require(reinterpret_cast<intptr_t>(opened) != -1, name, "there is no encoding '", printable(from),
                  "'. `iconv -l` lists the names, such as CP1252, CP932, CP949 and GB18030.");
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened, iconv_close);
  detail::require_room(name, 3 * std::ssize(bytes));
  std::string text;
  std::string piece(1 << 16, '\0');
  char* input = const_cast<char*>(bytes.data());
  size_t input_left = bytes.size();
  for (bool ended = false; !ended;) {
    char* output = piece.data();
    size_t room = piece.size();
    ended = input_left == 0;  // a last call without input gives a letter that was waiting for its accents
    const bool failed =
        iconv(converter.get(), ended ? nullptr : &input, &input_left, &output, &room) == SIZE_MAX && errno != E2BIG;
    text.append(piece.data(), output);
    if (failed) {
      detail::fail(name, "line ", first_line + std::count(text.begin(), text.end(), '\n'), " is not ", printable(from),
                   ". The file is damaged there, or has another encoding.");
    }
  }
  return text;
}

}  // namespace spool::data

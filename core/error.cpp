#include <spool/core/error.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <utility>

namespace spool::detail {
namespace {
thread_local std::string_view current_layer;
}

std::string Piece::print_letters(const void* letters) { return static_cast<const char*>(letters); }
std::string Piece::print_number(double value) { return fmt::format("{:g}", value); }

std::string join(std::initializer_list<Piece> pieces) {
  std::string joined;
  for (const Piece& piece : pieces) joined += piece.text();
  return joined;
}

void throw_error(std::string_view op, std::initializer_list<Piece> pieces) {
  throw Error(
      without_secrets(text(printable(op), current_layer.empty() ? "" : " in ", current_layer, ": ", join(pieces))));
}

}  // namespace spool::detail

namespace spool {

// An address may hold spaces and colons, so its end is not certain. Until the next ": " every query goes, and in the
// rest of the line those that have a "=".
std::string without_secrets(std::string text) {
  if (text.find("://") == std::string::npos) return text;
  std::string clean;
  bool in_address = false, on_its_line = false;
  for (std::string_view rest = text; !rest.empty();) {
    size_t taken = 1;
    if (rest.starts_with("://") && (clean.ends_with("http") || clean.ends_with("https"))) {
      const size_t password_end = rest.substr(0, rest.find_first_of("/? \n", 3)).rfind('@');
      taken = password_end == std::string_view::npos ? 3 : password_end + 1;
      clean += "://";
      in_address = on_its_line = true;
    } else if (rest[0] == '?' && on_its_line) {
      const std::string_view word = rest.substr(0, rest.find_first_of(" \n"));
      taken = word.find_last_not_of(":,.") + 1;
      if (!in_address && word.find('=') == std::string_view::npos) clean += word.substr(0, taken);
    } else {
      on_its_line = on_its_line && rest[0] != '\n';
      in_address = in_address && on_its_line && !rest.starts_with(": ");
      clean += rest[0];
    }
    rest.remove_prefix(taken);
  }
  return clean;
}

std::string printable(std::string_view text, std::string_view kept) {
  const auto byte = [&](size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0; };
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool wide = byte(at) == 0xc2 && 0x80 <= byte(at + 1) && byte(at + 1) < 0xa0;  // U+0080 to U+009F, in UTF-8
    if (wide) ++at;
    if (wide || ((byte(at) < ' ' || byte(at) == 0x7f) && kept.find(text[at]) == std::string_view::npos)) {
      shown += text[at] == '\n' ? "\\n" : text[at] == '\t' ? "\\t" : fmt::format("\\u{:04x}", byte(at));
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string shell_word(const std::string& text) {
  const auto plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || std::strchr("-_./:,+@", letter) != nullptr);
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), plain)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string{letter};
  return word + "'";
}

InLayer::InLayer(std::string_view layer) : outer_(std::exchange(detail::current_layer, layer)) {}
InLayer::~InLayer() { detail::current_layer = outer_; }
std::string_view InLayer::current() { return detail::current_layer; }

}  // namespace spool

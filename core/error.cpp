#include <spool/core/error.hpp>

#include <fmt/format.h>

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
  throw Error(without_secrets(text(op, current_layer.empty() ? "" : " in ", current_layer, ": ", join(pieces))));
}

}  // namespace spool::detail

namespace spool {

std::string without_secrets(std::string text) {
  for (size_t at = text.find("://"); at != std::string::npos; at = text.find("://", at + 3)) {
    const std::string_view before = std::string_view(text).substr(0, at);
    if (!before.ends_with("http") && !before.ends_with("https")) continue;
    const size_t host = at + 3, user = text.rfind('@', text.find_first_of("/? \n", host));
    if (user != std::string::npos && user >= host) text.erase(host, user + 1 - host);
    const size_t query = text.find('?', host), space = std::min(text.find_first_of(" \n", query), text.size());
    if (query < text.find_first_of(":\n", text.find('/', host)))
      text.erase(query, text.find_last_not_of(":,.", space - 1) + 1 - query);
  }
  return text;
}

InLayer::InLayer(std::string_view layer) : outer_(std::exchange(detail::current_layer, layer)) {}
InLayer::~InLayer() { detail::current_layer = outer_; }
std::string_view InLayer::current() { return detail::current_layer; }

}  // namespace spool

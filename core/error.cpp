#include <spool/core/error.hpp>

#include <fmt/format.h>

#include <utility>

namespace spool::detail {
namespace {
thread_local std::string_view current_layer;
}

std::string number_text(double value) { return fmt::format("{:g}", value); }

InLayer::InLayer(std::string_view layer) : outer_(std::exchange(current_layer, layer)) {}
InLayer::~InLayer() { current_layer = outer_; }
std::string_view InLayer::current() { return current_layer; }

}  // namespace spool::detail

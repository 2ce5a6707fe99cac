// What an op says about itself, as data: its name and its attributes. The tape's table shows them, and code that walks
// a tape can tell from them what was computed.
#pragma once

#include <spool/core/shape.hpp>
#include <vector>

namespace spool {

/// One number, or several, such as a stride's height and width. A choice is 0 or 1.
struct Attribute {
  std::string name;
  std::vector<double> values;

  template <class Number>
  requires std::is_arithmetic_v<Number> Attribute(std::string title, Number value)
      : name(std::move(title)), values{static_cast<double>(value)} {}
  Attribute(std::string title, Extent extent) : Attribute(std::move(title), Shape{extent.height, extent.width}) {}
  Attribute(std::string title, const Shape& sizes) : name(std::move(title)), values(sizes.begin(), sizes.end()) {}
  Attribute(std::string title, const std::vector<int>& axes)
      : name(std::move(title)), values(axes.begin(), axes.end()) {}
};

/// Written as "relu", or as {"pad", {{"axis", 1}, {"before", 2}, {"after", 0}}}.
struct Op {
  std::string name;
  std::vector<Attribute> attributes;

  template <class Text>
  requires std::is_convertible_v<const Text&, std::string_view> Op(const Text& title, std::vector<Attribute> given = {})
      : name(std::string_view(title)), attributes(std::move(given)) {}
};

}  // namespace spool

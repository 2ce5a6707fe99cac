#include <spool/core/wording.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <spool/core/error.hpp>

namespace spool::wording {
namespace {

std::string as_field(std::string_view name, const std::string& value) {
  return fmt::format("`{}`{}{}", name, value.empty() ? "" : " = ", value);
}

auto* option_spelling = as_field;

}  // namespace

std::string option(std::string_view name, const std::string& value) { return option_spelling(name, value); }

void spell_options(std::string (*spelling)(std::string_view, const std::string&)) { option_spelling = spelling; }

std::string with_commas(int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string first_few(const std::vector<std::string>& names, int64_t count) {
  const auto end = names.begin() + std::min(count, std::ssize(names));
  return printable(fmt::format("{}{}", fmt::join(names.begin(), end, ", "), end != names.end() ? ", ..." : ""));
}

std::string lowercase(std::string text) {
  for (char& letter : text) letter = 'A' <= letter && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

}  // namespace spool::wording

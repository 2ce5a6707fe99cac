#include <spool/apps/cli/values.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <regex>
#include <spool/core/io/file_system.hpp>
#include <spool/core/wording.hpp>

namespace spool::app {

using wording::lowercase;

namespace {

/// NaN unless all of the word is a decimal number.
double number_in(const std::string& word) {
  char* end = nullptr;
  const double value = std::strtod(word.c_str(), &end);
  return !word.empty() && *end == '\0' && word.find_first_not_of("0123456789.eE+-") == std::string::npos ? value : NAN;
}

bool matches(const std::string& word, const char* pattern, std::smatch& parts) {
  return word.size() < 300 && std::regex_match(word, parts, std::regex(pattern));
}

}  // namespace

int64_t whole_number(const std::string& word, int64_t low, int64_t high) {
  const double real = number_in(word);
  const bool digits = !word.empty() && word.size() <= 18 && word.find_first_not_of("0123456789") == std::string::npos;
  const int64_t value = digits                                                    ? std::stoll(word)
                        : 0 <= real && real <= 0x1p53 && real == std::floor(real) ? static_cast<int64_t>(real)
                                                                                  : -1;
  if (value < low || value > high)
    throw Error(fmt::format("'{}' is not a whole number from {} to {}.", word, low, high));
  return value;
}

double real_number(const std::string& word, double low, double high) {
  const double value = number_in(word);
  if (!(low <= value && value <= high))
    throw Error(fmt::format("'{}' is not a number from {:g} to {:g}.", word, low, high));
  return value;
}

size_t choice_among(const std::string& word, const Words& choices) {
  const auto found = std::find(choices.begin(), choices.end(), lowercase(word));
  if (found == choices.end()) throw Error(fmt::format("'{}' is none of {}.", word, fmt::join(choices, ", ")));
  return found - choices.begin();
}

std::optional<int64_t> budget_bytes(const std::string& word) {
  const std::string given = lowercase(word);
  if (given == "auto") return std::nullopt;
  std::smatch parts;
  const bool valid = matches(given, R"((\d+\.?\d*|\.\d+) *(?:b|([kmgt])(b|ib)?))", parts);
  const double power =
      valid && parts[2].matched ? static_cast<double>(std::string("kmgt").find(parts[2].str()) + 1) : 0;
  const double bytes = valid ? number_in(parts[1]) * std::pow(parts[3] == "b" ? 1000 : 1024, power) : INFINITY;
  if (bytes > 1e18) throw Error("'" + word + "' is not a size such as 12GiB or 800MiB, nor auto.");
  return static_cast<int64_t>(bytes);
}

double duration_seconds(const std::string& word) {
  std::smatch parts;
  if (!matches(word, R"((?:(\d+)-)?(\d+):(\d\d):(\d\d))", parts) &&
      !matches(word, R"((?:(\d+\.?\d*)d)?(?:(\d+\.?\d*)h)?(?:(\d+\.?\d*)m)?(?:(\d+\.?\d*)s)?)", parts))
    throw Error("'" + word + "' is not a time such as 11h45m, 90s or 11:45:00.");
  const auto part = [&](int i) { return parts[i].matched ? number_in(parts[i]) : 0; };
  return ((part(1) * 24 + part(2)) * 60 + part(3)) * 60 + part(4);
}

std::string host_name(const std::string& word) {
  std::smatch parts;
  if (!matches(word, R"(\w[\w.@-]*(:[1-9]\d{0,3})?)", parts))
    throw Error("'" + word + "' is not a host such as node1 or node1:8.");
  return word;
}

data::Colour colour_named(const std::string& word) {
  const std::map<std::string, std::string> names{{"white", "ffffff"}, {"black", "000000"}, {"grey", "808080"},
                                                 {"gray", "808080"},  {"red", "ff0000"},   {"green", "008000"},
                                                 {"blue", "0000ff"}};
  const std::string given = lowercase(word), code = names.contains(given) ? names.at(given) : given;
  std::smatch parts;
  const bool hexadecimal = matches(code, "#?([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})", parts);
  if (!hexadecimal && !matches(code, R"((\d{1,3}), *(\d{1,3}), *(\d{1,3}))", parts))
    throw Error("'" + word + "' is not a colour such as white, black, '#ff8000' or 255,128,0.");
  data::Colour colour{};
  for (size_t channel = 0; channel < colour.size(); ++channel)
    colour[channel] =
        hexadecimal ? std::stoi(parts[channel + 1], nullptr, 16) : whole_number(parts[channel + 1], 0, 255);
  return colour;
}

std::string keyword_or_path(const std::string& word, const Words& keywords) {
  std::error_code unreadable;
  const bool keyword = std::count(keywords.begin(), keywords.end(), lowercase(word)) > 0;
  return keyword && !std::filesystem::exists(word, unreadable) ? lowercase(word) : word;
}

std::string stored_path(const std::string& word, const Words& keywords) {
  std::string given = keyword_or_path(word, keywords);
  if (std::count(keywords.begin(), keywords.end(), given) > 0) return given;
  return is_local(given) ? std::filesystem::absolute(given).string() : without_secrets(given);
}

}  // namespace spool::app

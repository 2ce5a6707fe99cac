#include <spool/apps/cli/values.hpp>

#include <fmt/format.h>

#include <cmath>
#include <filesystem>
#include <regex>
#include <spool/apps/report/output.hpp>

namespace spool::app {

CLI::Validator within(double low, double high) {
  const auto check = [=](const std::string& word) {
    double value = NAN;
    const bool valid = CLI::detail::lexical_cast(word, value) && low <= value && value <= high;
    return valid ? "" : fmt::format("'{}' is not a number from {:g} to {:g}.", word, low, high);
  };
  return {check, ""};
}

CLI::Validator whole(int64_t low, int64_t high) {
  const auto check = [=](std::string& word) {
    const auto only = [&](const char* letters) {
      return !word.empty() && word.find_first_not_of(letters) == std::string::npos;
    };
    double real = -1;
    const bool exact =
        only("0123456789.eE+") && CLI::detail::lexical_cast(word, real) && real <= 0x1p53 && real == std::floor(real);
    const int64_t value = only("0123456789") && word.size() <= 18 ? std::stoll(word)
                          : exact                                 ? static_cast<int64_t>(real)
                                                                  : -1;
    if (value < low || value > high) return fmt::format("'{}' is not a whole number from {} to {}.", word, low, high);
    word = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

int64_t budget_bytes(const std::string& word) {
  if (small_letters(word) == "auto") return MachineSettings::automatic;
  const std::map<std::string, double> units{
      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},   {"gb", 1e9},   {"tb", 1e12},  {"kib", 0x1p10}, {"mib", 0x1p20},
      {"gib", 0x1p30}, {"tib", 0x1p40}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}};
  const size_t digits = std::min(word.find_first_not_of("0123456789."), word.size());
  const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(word.substr(digits))));
  double number = 0;
  if (unit == units.end() || !CLI::detail::lexical_cast(word.substr(0, digits), number) || number * unit->second > 1e18)
    throw CLI::ValidationError("--memory-budget", "'" + word + "' is not a size such as 12GiB or 800MiB, nor auto.");
  return static_cast<int64_t>(number * unit->second);
}

double duration_seconds(const char* flag, const std::string& word) {
  std::smatch parts;
  const bool valid =
      word.size() < 40 && !word.empty() &&
      (std::regex_match(word, parts, std::regex(R"((?:(\d+)-)?(\d+):(\d\d):(\d\d))")) ||
       std::regex_match(word, parts,
                        std::regex(R"((?:(\d+\.?\d*)d)?(?:(\d+\.?\d*)h)?(?:(\d+\.?\d*)m)?(?:(\d+\.?\d*)s)?)")));
  if (!valid) throw CLI::ValidationError(flag, "'" + word + "' is not a time such as 11h45m, 90s or 11:45:00.");
  const auto part = [&](int i) { return parts[i].matched ? std::stod(parts[i]) : 0; };
  return ((part(1) * 24 + part(2)) * 60 + part(3)) * 60 + part(4);
}

std::string problem_with_host(const std::string& word) {
  const bool valid = word.size() < 300 && std::regex_match(word, std::regex(R"(\w[\w.@-]*(:[1-9]\d{0,3})?)"));
  return valid ? "" : "'" + word + "' is not a host such as node1 or node1:8.";
}

CLI::Validator one_of(const Words& words) { return CLI::IsMember(words, CLI::ignore_case); }

CLI::Validator in_case_of(const Words& words) {
  const auto respell = [=](std::string& word) {
    const auto alike = [&](const std::string& other) { return small_letters(other) == small_letters(word); };
    const auto found = std::find_if(words.begin(), words.end(), alike);
    if (found != words.end() && std::count(words.begin(), words.end(), word) == 0) word = *found;
    return std::string();
  };
  return {respell, ""};
}

CLI::Validator keyword_or_path(const Words& words) {
  const auto respell = [keyword = in_case_of(words)](std::string& word) {
    std::error_code unreadable;
    return std::filesystem::exists(word, unreadable) ? std::string() : keyword(word);
  };
  return {respell, ""};
}

data::Colour colour_named(const std::string& word) {
  const std::map<std::string, std::string> names{{"white", "ffffff"}, {"black", "000000"}, {"grey", "808080"},
                                                 {"gray", "808080"},  {"red", "ff0000"},   {"green", "008000"},
                                                 {"blue", "0000ff"}};
  const std::string given = small_letters(word.substr(0, 40)), code = names.contains(given) ? names.at(given) : given;
  std::smatch parts;
  const bool hexadecimal = std::regex_match(code, parts, std::regex("#?([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})"));
  bool valid = hexadecimal || std::regex_match(code, parts, std::regex(R"((\d{1,3}), *(\d{1,3}), *(\d{1,3}))"));
  data::Colour colour{};
  for (size_t channel = 0; valid && channel < colour.size(); ++channel) {
    const int level = std::stoi(parts[channel + 1], nullptr, hexadecimal ? 16 : 10);
    valid = level <= 255;
    colour[channel] = static_cast<uint8_t>(level);
  }
  if (!valid)
    throw CLI::ValidationError("--background",
                               "'" + word + "' is not a colour such as white, black, '#ff8000' or 255,128,0.");
  return colour;
}

int64_t count_of_mistakes(const std::string& word) {
  const std::map<std::string, int64_t> named{{"all", INT64_MAX}, {"true", 20}, {"yes", 20}, {"on", 20},
                                             {"false", 0},       {"no", 0},    {"off", 0}};
  if (named.contains(small_letters(word))) return named.at(small_letters(word));
  std::string number = word;
  if (!whole(0, 1'000'000'000)(number).empty())
    throw CLI::ValidationError("--mistakes", "'" + word + "' is not a whole number, nor all.");
  return std::stoll(number);
}

}  // namespace spool::app

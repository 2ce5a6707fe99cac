#include <spool/apps/cli/values.hpp>

#include <fmt/format.h>

#include <cmath>
#include <regex>
#include <spool/apps/cli/settings.hpp>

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
  if (word == "auto") return MachineSettings::automatic;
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

}  // namespace spool::app

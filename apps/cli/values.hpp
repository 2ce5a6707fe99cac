// The kinds of value that flags take. Each function returns what reads such a value into a field.
#pragma once

#include <spool/apps/cli/settings.hpp>

namespace spool::app {

struct Value {
  /// Throws an Error that says what the word should be like.
  std::function<void(const std::string&)> read;
  std::string shape = {};     // in the help, such as "N"; "" for a flag without a value
  bool repeats = false;       // each value adds to a list
  bool takes_commas = false;  // between several values
  std::string if_bare = {};   // the value that a flag has without one, if it may be given so
  /// The word as a run's config file has it. By default, as it is.
  std::function<std::string(const std::string&)> stored = {};
};

/// Whole numbers are decimal. They may be written as 2e4 or 64.0.
int64_t whole_number(const std::string& word, int64_t low, int64_t high);
double real_number(const std::string& word, double low, double high);
/// The word's place among `choices`, in any letter case.
size_t choice_among(const std::string& word, const Words& choices);
/// "12GiB" or "1.5GB"; nothing for "auto". A bare number is refused: it would rarely be meant as bytes.
std::optional<int64_t> budget_bytes(const std::string& word);
/// "11h45m" or "90s", or as Slurm writes it: "11:45:00" or "1-12:00:00".
double duration_seconds(const std::string& word);
/// "node1" or "node1:8".
std::string host_name(const std::string& word);
data::Colour colour_named(const std::string& word);
/// A keyword in any letter case, unless a file has that name; or else the word itself.
std::string keyword_or_path(const std::string& word, const Words& keywords);
/// Absolute and without secrets, unless it is a keyword.
std::string stored_path(const std::string& word, const Words& keywords);

/// A field may be a plain value, an optional one, or a vector, which takes a list.
template <class Field, class Parse>
Value parsed(Field& field, std::string shape, Parse parse) {
  if constexpr (requires {
                  field.push_back(parse(""));
                  requires !std::is_same_v<Field, std::string>;
                }) {
    return {[&field, parse](const std::string& word) { field.push_back(parse(word)); }, shape + ",...", true, true};
  } else {
    return {[&field, parse](const std::string& word) { field = parse(word); }, std::move(shape)};
  }
}

constexpr int64_t billion = 1'000'000'000;

Value whole(auto& field, int64_t low, int64_t high = billion) {
  return parsed(field, "N", [=](const std::string& word) { return whole_number(word, low, high); });
}

Value real(auto& field, double low, double high) {
  return parsed(field, "X", [=](const std::string& word) { return real_number(word, low, high); });
}

Value words(auto& field, std::string shape = "NAME") {
  return parsed(field, std::move(shape), [](const std::string& word) { return word; });
}

/// A path may hold commas, so a list of paths needs the flag once for each.
Value path(auto& field, const Words& keywords = {}) {
  Value value = parsed(field, "PATH", [=](const std::string& word) { return keyword_or_path(word, keywords); });
  value.shape = "PATH";
  value.takes_commas = false;
  value.stored = [=](const std::string& word) { return stored_path(word, keywords); };
  return value;
}

/// Sets the field to the enumerator in the word's place or, without an `Enum`, to the word.
template <class Enum = void>
Value choice(auto& field, const Words& choices) {
  std::string shape;
  for (const std::string& word : choices) shape += (shape.empty() ? "" : "|") + word;
  return parsed(field, shape, [=](const std::string& word) {
    if constexpr (std::is_void_v<Enum>) {
      return choices[choice_among(word, choices)];
    } else {
      return static_cast<Enum>(choice_among(word, choices));
    }
  });
}

/// For a flag without a value.
Value sets(auto& field, bool value = true) {
  return {[&field, value](const std::string& /*word*/) { field = value; }};
}

}  // namespace spool::app

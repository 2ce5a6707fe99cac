#include <spool/data/layout/part_names.hpp>

#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {
namespace {

constexpr std::pair<std::string_view, Role> part_words[] = {{"train", Role::training},
                                                            {"training", Role::training},
                                                            {"trainval", Role::training},
                                                            {"val", Role::validation},
                                                            {"validation", Role::validation},
                                                            {"valid", Role::validation},
                                                            {"eval", Role::validation},
                                                            {"validate", Role::validation},
                                                            {"evaluation", Role::validation},
                                                            {"dev", Role::validation},
                                                            {"test", Role::test},
                                                            {"testing", Role::test}};
constexpr std::string_view fillers = " set data dataset split image images img imgs pics photos files folder dir v ";

/// The runs of letters, in lower case. A capital after a small letter begins a new one.
std::vector<std::string> words_of(const std::string& name) {
  const auto is_small = [](char letter) { return ('a' <= letter && letter <= 'z') || (letter & 0x80) != 0; };
  const auto is_capital = [](char letter) { return 'A' <= letter && letter <= 'Z'; };
  std::vector<std::string> words;
  for (size_t at = 0; at < name.size(); ++at) {
    if (!is_small(name[at]) && !is_capital(name[at])) continue;
    const bool continues = at > 0 && (is_capital(name[at - 1]) || (is_small(name[at - 1]) && is_small(name[at])));
    (continues ? words.back() : words.emplace_back()) += lowercase({name[at]});
  }
  return words;
}

}  // namespace

std::optional<PartName> part_named(const std::string& name) {
  const std::vector<std::string> words = words_of(name);
  const std::string lower = lowercase(name);
  const auto filler = [](std::string_view word) { return is_among(word, fillers); };
  constexpr int count = std::size(part_words);
  for (int i = 0; i < count; ++i) {
    const std::string word(part_words[i].first);
    if (lower == word || lower == word + "_set" || lower == word + "_data" || lower.ends_with("_" + word) ||
        lower == "split-" + word)
      return PartName{part_words[i].second, true, i};
  }
  for (int i = 0; i < count; ++i) {
    const std::string_view word = part_words[i].first;
    const auto names_it = [&](std::string_view other) {
      return other == word || (other.starts_with(word) && filler(other.substr(word.size())));
    };
    if (std::none_of(words.begin(), words.end(), names_it)) continue;
    const bool plain = std::count_if(words.begin(), words.end(), filler) + 1 == std::ssize(words);
    return PartName{part_words[i].second, plain, (plain ? 1 : 2) * count + i};
  }
  return std::nullopt;
}

Parts split_by_name(const std::vector<std::string>& files) {
  Parts parts;
  std::vector<std::string> test;
  for (const std::string& file : files) {
    const std::string name = lowercase(name_of(file));
    const auto has = [&](const std::string& word) {  // at the start of a word: "festival" has no "val"
      const auto is_letter = [&](size_t at) { return 'a' <= name[at] && name[at] <= 'z'; };
      size_t at = name.find(word);
      while (at != std::string::npos && at > 0 && is_letter(at - 1)) at = name.find(word, at + 1);
      return at != std::string::npos;
    };
    (has("train")                ? parts.training
     : has("val") || has("eval") ? parts.validation
     : has("test")               ? test
                                 : parts.training)
        .push_back(file);
  }
  if (parts.validation.empty()) parts.validation = test;
  return parts;
}

}  // namespace spool::data

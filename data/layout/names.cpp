#include <spool/data/layout/names.hpp>

#include <algorithm>
#include <spool/data/text/characters.hpp>

namespace spool::data {

std::vector<std::string> words_of(std::string_view name) {
  const auto is_small = [](char letter) { return ('a' <= letter && letter <= 'z') || (letter & 0x80) != 0; };
  const auto is_capital = [](char letter) { return 'A' <= letter && letter <= 'Z'; };
  std::vector<std::string> words;
  for (size_t at = 0; at < std::min<size_t>(name.size(), 256); ++at) {
    if (!is_small(name[at]) && !is_capital(name[at])) continue;
    const bool continues = at > 0 && (is_capital(name[at - 1]) || (is_small(name[at - 1]) && is_small(name[at])));
    (continues ? words.back() : words.emplace_back()) += lowercase({name[at]});
  }
  return words;
}

bool has_word(std::string_view name, std::string_view list) {
  const std::vector<std::string> words = words_of(name);
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) { return is_among(word, list); });
}

std::optional<Split> split_named(std::string_view name) {
  const bool
      training = has_word(name, " train training trainval trainset traindata trainingset trainingdata trainimages "),
      validation = has_word(
          name,
          " val valid validation validate eval evaluation dev valset validset devset validationset valdata valimages "),
      test = has_word(name, " test testing testset testdata testingset testimages ") || name.starts_with("t10k");
  if (test) return training || validation ? std::nullopt : std::optional(Split::test);
  return training ? Split::training : validation ? std::optional(Split::validation) : std::nullopt;
}

std::string ending_of(std::string_view name) {
  const size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lowercase(std::string(name.substr(dot)));
}

bool is_convertible(std::string_view name) {
  return is_among(ending_of(name), " .webp .heic .heif .avif .tif .tiff .ppm .pgm .dcm ");
}

bool is_picture(std::string_view name) {
  return is_among(ending_of(name), " .jpg .jpeg .jpe .jfif .png .bmp .gif ") || is_convertible(name);
}

}  // namespace spool::data

// BLEU and chrF by sacreBLEU's conventions (Post, 2018). Its quirks are kept, since a score is for comparing.
#include <utf8proc.h>

#include <array>
#include <cmath>
#include <map>
#include <spool/core/device.hpp>
#include <spool/core/error.hpp>
#include <spool/data/bleu.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {
namespace {

using Text = std::u32string;
using Words = std::vector<std::string>;

bool within(char32_t letter, std::initializer_list<std::pair<char32_t, char32_t>> ranges) {
  return std::any_of(ranges.begin(), ranges.end(),
                     [&](const auto& range) { return range.first <= letter && letter <= range.second; });
}

/// As Python sees it.
bool is_white(char32_t letter) {
  const utf8proc_category_t kind = utf8proc_category(static_cast<int32_t>(letter));
  return (UTF8PROC_CATEGORY_ZS <= kind && kind <= UTF8PROC_CATEGORY_ZP) ||
         within(letter, {{9, 13}, {28, 31}, {0x85, 0x85}});
}
bool is_digit(char32_t letter) { return within(letter, {{'0', '9'}}); }
bool is_stop(char32_t letter) { return letter == '.' || letter == ','; }
bool is_symbol(char32_t letter) {
  return within(letter, {{'!', '&'}, {'(', '+'}, {'/', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}});
}
/// The first range, of punctuation and symbols, is what a range that was meant for rare ideographs takes in.
bool stands_alone_in_chinese(char32_t letter) {
  return within(letter, {{0x2001, 0x2a6d},
                         {0x2e80, 0x2fdf},
                         {0x2ff0, 0x303f},
                         {0x3100, 0x312f},
                         {0x31a0, 0x31ef},
                         {0x3200, 0x4db5},
                         {0x4e00, 0x9fbb},
                         {0xf900, 0xfa2d},
                         {0xfa30, 0xfa6a},
                         {0xfa70, 0xfad9},
                         {0xfe10, 0xfe1f},
                         {0xfe30, 0xfe4f},
                         {0xff00, 0xffef}});
}

Text set_apart(const Text& text, bool (*alone)(char32_t)) {
  Text spaced;
  for (const char32_t letter : text) spaced += alone(letter) ? Text{' ', letter, ' '} : Text{letter};
  return spaced;
}

/// Sets one of each matching pair of characters apart, the first or the second. Pairs do not overlap.
Text part_pairs(const Text& text, bool (*match)(char32_t, char32_t), bool first) {
  Text spaced;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool pair = i + 1 < text.size() && match(text[i], text[i + 1]);
    spaced += !pair   ? Text{text[i]}
              : first ? Text{' ', text[i], ' ', text[i + 1]}
                      : Text{text[i], ' ', text[i + 1], ' '};
    i += pair ? 1 : 0;
  }
  return spaced;
}

Text replaced(const Text& text, std::u32string_view what, std::u32string_view with) {
  Text result;
  size_t start = 0;
  for (size_t at = 0; (at = text.find(what, start)) != Text::npos; start = at + what.size())
    result.append(text, start, at - start).append(with);
  return result.append(text, start);
}

/// The words are UTF-32, since they are only compared.
Words tokenize(const std::string& sentence, const std::string& tokenizer) {
  Text text = code_points(sentence);
  while (!text.empty() && is_white(text.back())) text.pop_back();
  if (tokenizer == "13a") {
    for (const auto& [what, with] : {std::pair(U"<skipped>", U""),
                                     {U"-\n", U""},
                                     {U"&quot;", U"\""},
                                     {U"&amp;", U"&"},
                                     {U"&lt;", U"<"},
                                     {U"&gt;", U">"}})
      text = replaced(text, what, with);
    text = U" " + text + U" ";
  } else {
    text.erase(text.begin(), std::find_if_not(text.begin(), text.end(), is_white));
    text = set_apart(
        text, tokenizer == "zh" ? stands_alone_in_chinese : [](char32_t) { return true; });
  }
  text = part_pairs(
      set_apart(text, is_symbol), [](char32_t a, char32_t b) { return !is_digit(a) && is_stop(b); }, false);
  text = part_pairs(
      text, [](char32_t a, char32_t b) { return is_stop(a) && !is_digit(b); }, true);
  text = part_pairs(
      text, [](char32_t a, char32_t b) { return is_digit(a) && b == '-'; }, false);
  Words words;
  for (auto first = text.begin(); (first = std::find_if_not(first, text.end(), is_white)) != text.end();) {
    const auto last = std::find_if(first, text.end(), is_white);
    words.emplace_back(reinterpret_cast<const char*>(&*first), (last - first) * sizeof(char32_t));
    first = last;
  }
  return words;
}

std::string tokenizer_for(const Words& references) {
  if (!lacks_spaces(references)) return "13a";
  int64_t votes = 0;  // Japanese has ideographs too, but a kana for every few
  for (const std::string& sentence : references) {
    for (const char32_t letter : code_points(sentence))
      votes += within(letter, {{0x3400, 0x9fff}}) ? 1 : within(letter, {{0xe00, 0x17ff}, {0x3040, 0x30ff}}) ? -10 : 0;
  }
  return votes > 0 ? "zh" : "char";
}

/// The F-score, with beta = 2, of the mean precision and recall of runs of 1 to 6 characters other than spaces.
double chrf(const Words& translations, const Words& references) {
  struct Counts {
    double ours = 0, theirs = 0, matches = 0;
  };
  std::array<Counts, 6> orders{};
  for (size_t i = 0; i < translations.size(); ++i) {
    Text ours = code_points(translations[i]);
    Text theirs = code_points(references[i]);
    for (Text* text : {&ours, &theirs}) std::erase_if(*text, is_white);
    for (size_t n = 1; n <= std::min(orders.size(), theirs.size()); ++n) {
      Counts& counts = orders[n - 1];
      std::unordered_map<std::u32string_view, int64_t> unmatched;
      for (size_t at = 0; at + n <= theirs.size(); ++at, ++counts.theirs) ++unmatched[{&theirs[at], n}];
      for (size_t at = 0; at + n <= ours.size(); ++at, ++counts.ours)
        counts.matches += unmatched[{&ours[at], n}]-- > 0 ? 1 : 0;
    }
  }
  double precision = 0;
  double recall = 0;
  double counted = 0;
  for (const Counts& counts : orders) {
    if (counts.ours == 0) continue;
    precision += counts.matches / counts.ours;
    recall += counts.matches / counts.theirs;
    ++counted;
  }
  return recall == 0 ? 0 : 100 * 5 * precision * recall / (4 * precision + recall) / counted;
}

}  // namespace

bool lacks_spaces(const std::vector<std::string>& sentences) {
  double words = 0;
  double spaced = 0;
  for (const std::string& sentence : sentences) {
    words += unspaced_words(sentence);
    spaced += static_cast<double>(std::count(sentence.begin(), sentence.end(), ' ') + 1);
  }
  return words > 1.5 * spaced;
}

double corpus_bleu(const std::vector<std::vector<std::string>>& translations,
                   const std::vector<std::vector<std::string>>& references) {
  detail::require(translations.size() == references.size(), "corpus_bleu", "there are ", translations.size(),
                  " translations, but ", references.size(), " references.");
  constexpr int orders = 4;
  std::array<double, orders> matches{};
  std::array<double, orders> totals{};
  double reference_words = 0;
  for (size_t i = 0; i < translations.size(); ++i) {
    const auto &ours = translations[i], &theirs = references[i];
    reference_words += static_cast<double>(theirs.size());
    for (int n = 1; n <= orders; ++n) {
      std::map<std::vector<std::string>, int> unmatched;  // each of the reference's n-grams is matched once at most
      for (auto word = theirs.begin(); theirs.end() - word >= n; ++word) ++unmatched[{word, word + n}];
      for (auto word = ours.begin(); ours.end() - word >= n; ++word, ++totals[n - 1]) {
        if (unmatched[{word, word + n}]-- > 0) ++matches[n - 1];
      }
    }
  }
  if (matches[0] == 0 || totals[orders - 1] == 0) return 0;
  double log_score = std::min(0.0, 1 - reference_words / totals[0]);  // the penalty for brevity
  double stand_in = 1;                                                // for an order with no match
  for (int n = 0; n < orders; ++n)
    log_score += std::log((matches[n] > 0 ? matches[n] : stand_in /= 2) / totals[n]) / orders;
  return 100 * std::exp(log_score);
}

StandardScores standard_scores(const Words& translations, const Words& references) {
  const std::string tokenizer = tokenizer_for(references), origin = "|version:spool-" + version();
  const auto split = [&](const Words& sentences) {
    std::vector<Words> all;
    all.reserve(sentences.size());
    for (const std::string& sentence : sentences) all.push_back(tokenize(sentence, tokenizer));
    return all;
  };
  const double bleu = corpus_bleu(split(translations), split(references));  // which compares their numbers
  return {bleu, chrf(translations, references), "nrefs:1|case:mixed|eff:no|tok:" + tokenizer + "|smooth:exp" + origin,
          "nrefs:1|case:mixed|eff:yes|nc:6|nw:0|space:no" + origin};
}

}  // namespace spool::data

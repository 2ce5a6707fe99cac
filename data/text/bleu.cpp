#include <spool/data/bleu.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {
namespace {

using Words = std::vector<std::string>;

/// Moses' tokeniser writes these characters as XML does.
std::string unescaped(std::string_view text) {
  constexpr std::pair<std::string_view, char> entities[] = {{"&apos;", '\''}, {"&quot;", '"'}, {"&amp;", '&'},
                                                            {"&lt;", '<'},    {"&gt;", '>'},   {"&#91;", '['},
                                                            {"&#93;", ']'},   {"&#124;", '|'}};
  std::string plain;
  while (!text.empty()) {
    const auto* entity = std::find_if(std::begin(entities), std::end(entities),
                                      [&](const auto& row) { return text.starts_with(row.first); });
    const bool found = entity != std::end(entities);
    plain += found ? entity->second : text[0];
    text.remove_prefix(found ? entity->first.size() : 1);
  }
  return plain;
}

/// Positive if most sentences have a space before their last mark, negative if most have none.
int64_t votes_for_tokenized(const Words& sentences) {
  int64_t votes = 0;
  for (const std::string& sentence : sentences) {
    if (sentence.size() > 1 && is_among(sentence.substr(sentence.size() - 1), " . ! ? "))
      votes += sentence[sentence.size() - 2] == ' ' ? 1 : -1;
  }
  return votes;
}

/// An ordinary sentence as a tokeniser splits it. `known` tokens, such as "mr.", "n't" and "l'", show that one's
/// habits.
Words tokenized(const std::string& sentence, const std::set<std::string>& known) {
  Words tokens;
  for (const std::string& chunk : split_words(sentence, false)) {
    const Words parts = split_words(chunk, true);
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::string& part = parts[i];
      const size_t apostrophe = part.size() > 1 && !known.contains(part) ? part.find('\'') : std::string::npos;
      const bool last_mark = i + 1 == parts.size() && sentence.ends_with(chunk);
      if (part == "." && i > 0 &&
          ((!last_mark && known.contains(tokens.back() + ".")) || tokens.back().ends_with('.') ||
           (parts[i - 1].find('.') != std::string::npos && !is_count(parts[i - 1].substr(0, 1))))) {
        tokens.back() += '.';  // an abbreviation, or "..."
      } else if (apostrophe == std::string::npos) {
        tokens.push_back(part);
      } else {
        const size_t cut = known.contains(part.substr(0, apostrophe + 1))                  ? apostrophe + 1
                           : apostrophe > 1 && known.contains(part.substr(apostrophe - 1)) ? apostrophe - 1
                                                                                           : apostrophe;
        tokens.insert(tokens.end(), {part.substr(0, cut), part.substr(cut)});
      }
    }
  }
  return tokens;
}

/// The reverse, as far as splitting off punctuation would not undo it anyway: "man 's" becomes "man's".
std::string with_clitics_attached(const std::string& sentence) {
  std::string text;
  bool elided = false;  // as "l'"
  for (const std::string& token : split_words(sentence, false)) {
    const bool clitic = token.size() > 1 && (token.starts_with('\'') || token == "n't");
    text += (text.empty() || clitic || elided ? "" : " ") + token;
    elided = token.size() > 1 && token.ends_with('\'');
  }
  return text;
}

template <class Split>
std::vector<Words> split_all(const Words& sentences, const Split& split) {
  std::vector<Words> all(sentences.size());
  std::transform(sentences.begin(), sentences.end(), all.begin(), split);
  return all;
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

double translation_bleu(const Words& translations, const Words& references, const Vocabulary& target) {
  if (lacks_spaces(references))
    return corpus_bleu(split_all(translations, split_characters), split_all(references, split_characters));
  const int64_t votes = votes_for_tokenized(references);
  const bool alike = votes == 0 || (votes > 0) == target.is_tokenized();
  const auto words_of = [&](const std::string& sentence) {
    return target.words(alike ? sentence : unescaped(sentence));
  };
  const std::vector<Words> ours = split_all(translations, words_of);
  if (alike) return corpus_bleu(ours, split_all(references, words_of));
  std::set<std::string> known;
  for (const Words& words : ours) known.insert(words.begin(), words.end());
  return corpus_bleu(ours, split_all(references, [&](const std::string& sentence) {
                       return target.is_tokenized() ? tokenized(unescaped(sentence), known)
                                                    : target.words(with_clitics_attached(unescaped(sentence)));
                     }));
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

}  // namespace spool::data

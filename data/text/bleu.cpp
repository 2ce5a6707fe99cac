#include <spool/data/bleu.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <spool/core/error.hpp>

namespace spool::data {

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

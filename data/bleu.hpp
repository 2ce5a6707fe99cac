// Scores of translations: BLEU (Papineni et al., 2002) and chrF (Popović, 2015).
#pragma once

#include <string>
#include <vector>

namespace spool::data {

/// Corpus BLEU, from 0 to 100, of sentences that are split into words, against one reference each. It counts up to
/// 4-grams and smooths exponentially, as sacreBLEU does by default.
double corpus_bleu(const std::vector<std::vector<std::string>>& translations,
                   const std::vector<std::vector<std::string>>& references);

struct StandardScores {
  double bleu, chrf;                           // from 0 to 100
  std::string bleu_signature, chrf_signature;  // how they were computed, in sacreBLEU's words
};

/// Of text as people read it, with its case, as sacreBLEU 2 scores it by default. Chinese references get its tokeniser
/// "zh", and others that lack spaces "char".
StandardScores standard_scores(const std::vector<std::string>& translations,
                               const std::vector<std::string>& references);

/// Whether these normalised sentences are mostly in a script without spaces between its words, such as Chinese.
bool lacks_spaces(const std::vector<std::string>& sentences);

}  // namespace spool::data

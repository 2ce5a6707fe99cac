// The BLEU score of translations (Papineni et al., 2002).
#pragma once

#include <string>
#include <vector>

namespace spool::data {

/// Corpus BLEU, from 0 to 100, of sentences that are split into words, against one reference each. It counts up to
/// 4-grams and smooths exponentially, as sacreBLEU does by default.
double corpus_bleu(const std::vector<std::vector<std::string>>& translations,
                   const std::vector<std::vector<std::string>>& references);

}  // namespace spool::data

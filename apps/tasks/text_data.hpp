// Opening the sentences that the flags name.
#pragma once

#include <spool/apps/cli/settings.hpp>

namespace spool::app {

/// The pairs in a table or in two aligned files, if either is given. Its notes have all that the user should be told.
std::optional<data::PairTable> read_given_pairs(const std::string& table, const std::string& source,
                                                const std::string& target, const data::TableOptions& options);

/// Warnings for text that a vocabulary of words does not suit.
Words doubts_about_words(const data::SentencePairs& pairs);

}  // namespace spool::app

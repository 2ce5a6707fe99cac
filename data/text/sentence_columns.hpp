// Private: which columns of a table are the sentences.
#pragma once

#include <spool/data/text/table.hpp>

namespace spool::data {

/// Whether a cell could head a column of sentences, as "English", "text_de" and "source" do.
bool names_a_language(const std::string& cell);

/// Takes the table's header, and returns the columns of the sources and of the targets: those that the two words of
/// `columns` name, or else the two that can be sentences. Throws if that is in doubt, or if they cannot be sentences.
std::pair<size_t, size_t> find_sentence_columns(Table& table, const Cells& words);

}  // namespace spool::data

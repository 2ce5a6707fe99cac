#include <spool/apps/tasks/text_data.hpp>

#include <fmt/format.h>

#include <spool/data/bleu.hpp>

namespace spool::app {

std::optional<data::PairTable> read_given_pairs(const std::string& table, const std::string& source,
                                                const std::string& target, const data::TableOptions& options) {
  if (source.empty() && (table.empty() || table == "synthetic" || table == "none")) return std::nullopt;
  data::PairTable read =
      source.empty() ? data::read_pair_table(table, options) : data::read_pair_files(source, target, options);
  const auto add_note = [&](const std::string& line) {
    read.notes.push_back(without_secrets(printable(source.empty() ? table : source)) + ": " + line);
  };
  if (!read.pairs.header.empty()) add_note(fmt::format("the first row ({}) is taken as a header", read.pairs.header));
  if (read.pairs.dropped > 0) add_note(fmt::format("pairs dropped because one side is empty: {}", read.pairs.dropped));
  return read;
}

Words doubts_about_words(const data::SentencePairs& pairs) {
  Words doubts;
  for (const auto& [side, sentences] : {std::pair("sources", &pairs.sources), {"targets", &pairs.targets}}) {
    if (data::lacks_spaces(*sentences))
      doubts.push_back(
          fmt::format("warning: the {} have no spaces between their words, so train with --subwords", side));
  }
  return doubts;
}

}  // namespace spool::app

// Pairs of sentences, from a table or from two aligned files.
#include <algorithm>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/data/text/table.hpp>

namespace spool::data {

using detail::require;

namespace {

/// Scores and models of such text would be wrong.
void refuse_markup(const std::string& path, const std::vector<std::string>& sentences) {
  struct Markup {
    const char *sign, *name, *remedy;
    int rarity = 20;  // plain text may have the sign in one of so many sentences
  };
  constexpr Markup kinds[] = {
      {"<seg id=", "SGML, as in WMT's .sgm files", R"(sed -n 's/.*<seg[^>]*>\(.*\)<\/seg>.*/\1/p')"},
      {"@@ ", "the \"@@\" of byte-pair encoding", "sed -E 's/@@( |$)//g'"},
      {" \u2581", "SentencePiece's pieces", "sed 's/ //g; s/\u2581/ /g'", 2}};
  for (const Markup& kind : kinds) {
    const auto has_it = [&](const std::string& sentence) { return sentence.find(kind.sign) != std::string::npos; };
    require(kind.rarity * std::count_if(sentences.begin(), sentences.end(), has_it) <= std::ssize(sentences), path,
            "its text is marked up with ", kind.name, ". spool needs plain sentences, which this writes:\n  ",
            kind.remedy, " ", shell_word(path));
  }
}

void add_pair(SentencePairs& pairs, std::string_view source, std::string_view target) {
  if (is_blank(source) || is_blank(target)) {
    pairs.dropped += is_blank(source) != is_blank(target) ? 1 : 0;
  } else {
    pairs.sources.push_back(on_one_line(std::string(trimmed(source))));
    pairs.targets.push_back(on_one_line(std::string(trimmed(target))));
  }
}

void require_two_cells(const Table& table, const Table::Row& row) {
  if (row.cells.size() >= 2 || table.separator == 0 || is_blank(row[0])) return;
  detail::fail(
      table.path, "line ", row.line, " has ", table.separator == '\t' ? "no tab" : "a single cell",
      ". Each line needs a sentence and its translation, in TSV, CSV or JSON Lines; or give two aligned files, with ",
      option("source"), " and ", option("target"), ".");
}

}  // namespace

PairTable read_pair_table(const std::string& path, const TableOptions& options) {
  Table table = read_table(path, options.encoding);
  require(!table.rows.empty(), path, "the file has no pair of sentences.");
  if (table.width < 2) require_two_cells(table, table.rows[0]);
  require(table.width >= 2, path, "the file has one column, but a pair needs two.");
  const auto [source, target] = find_sentence_columns(table, options.columns);
  PairTable result{
      .format = table.format, .source = static_cast<int64_t>(source), .target = static_cast<int64_t>(target)};
  for (size_t column = 0; column < table.width; ++column)
    result.columns.push_back(column < table.header.size() ? table.header[column] : "");
  if (table.separator != 0 && !table.header.empty())
    result.pairs.header = normalize_text(result.columns[source]) + ", " + normalize_text(result.columns[target]);
  if (table.width > 2 || table.separator == 0 || source != 0) {
    table.note(detail::text("translating from column ", table.title(source), " to column ", table.title(target),
                            options.columns.empty() ? "; " + option("columns") + " chooses others" : ""));
  }
  for (Table::Row& row : table.rows) {
    require_two_cells(table, row);
    add_pair(result.pairs, row[source], row[target]);
    row.cells = Cells();
  }
  require(!result.pairs.sources.empty(), path, "the file has no pair of sentences.");
  for (const auto* side : {&result.pairs.sources, &result.pairs.targets}) refuse_markup(path, *side);
  result.notes = std::move(table.notes);
  return result;
}

PairTable read_pair_files(const std::string& source_path, const std::string& target_path, const TableOptions& options) {
  const std::vector<std::string> sources = read_lines(source_path, options.encoding),
                                 targets = read_lines(target_path, options.encoding);
  refuse_markup(source_path, sources);
  refuse_markup(target_path, targets);
  const size_t count = std::min(sources.size(), targets.size());
  const auto& longer = sources.size() > count ? sources : targets;
  if (!std::all_of(longer.begin() + static_cast<int64_t>(count), longer.end(), is_blank)) {
    throw Error(detail::text(source_path, " has ", sources.size(), " lines and ", target_path, " has ", targets.size(),
                             ": the two files must align line by line."));
  }
  SentencePairs pairs;
  for (size_t line = 0; line < count; ++line) {
    const bool first = pairs.sources.empty() && pairs.dropped == 0 && pairs.header.empty();
    if (first && names_a_language(sources[line]) && names_a_language(targets[line])) {
      pairs.header = normalize_text(sources[line]) + ", " + normalize_text(targets[line]);
    } else {
      add_pair(pairs, sources[line], targets[line]);
    }
  }
  require(!pairs.sources.empty(), source_path, "this file and ", target_path, " have no pair of sentences.");
  return {std::move(pairs), "aligned files", {source_path, target_path}, 0, 1};
}

}  // namespace spool::data

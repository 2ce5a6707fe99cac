// Private: the one reader of tables, under sentence pairs and labels.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace spool::data {

using Cells = std::vector<std::string>;

/// A file's cells as UTF-8, without their quotes and the spaces around them. Blank rows and titles are left out.
struct Table {
  struct Row {
    int64_t line;  // where it starts in the file, from 1
    Cells cells;

    /// "" beyond the row's end.
    const std::string& operator[](size_t column) const;
  };
  static constexpr size_t most_columns = 10'000;
  /// A header is among so many first rows.
  static constexpr size_t most_titles = 20;

  std::string path = {};
  std::string format = {};  // such as "CSV"
  char separator = 0;       // none in JSON Lines
  size_t width = 0;         // of most rows
  Cells header = {};        // JSON Lines' keys; in other formats, what `start_at` was told
  std::vector<Row> rows = {};
  std::vector<std::string> notes = {};  // for the user, on what was passed over

  /// Only the caller can tell a header from data, and must call this. It takes that row out of `rows`, with the titles
  /// above it, and checks that the others are even.
  void start_at(std::optional<size_t> header_row);
  /// The first of the leading rows that has all the names among these words of `columns`; nothing if all are numbers.
  std::optional<size_t> row_with_names(const Cells& words) const;
  /// The column that a word of `columns` means: a number from 1, or a name from the header in any letter case.
  size_t column(const std::string& word) const;
  bool has_column(const std::string& name) const;
  /// "2 (de)", or "2" if there is no header.
  std::string title(size_t column) const;
  /// "1 (id) '17', 2 (de) 'Hallo'", for errors.
  std::string overview() const;
  /// Up to 1,000 of a column's cells that are not empty, from all over the table.
  std::vector<std::string_view> sample(size_t column) const;
  void note(const std::string& line);

  /// For the readers. It refuses a table that has too many columns, or would not fit in memory.
  void add_row(int64_t line, Cells cells);
  int64_t unchecked_bytes = 0;
};

/// TSV, CSV or JSON Lines, plain or gzipped. In a file without separators, each line is one cell.
Table read_table(const std::string& path, const std::string& encoding);

/// Fills the table from lines that each hold a JSON object or array.
void read_json_lines(std::span<std::string> lines, Table& table);

/// Whether a cell could head a column of sentences, as "English", "text_de" and "source" do.
bool names_a_language(const std::string& cell);

/// Takes the table's header, and returns the columns of the sources and of the targets: those that the two words of
/// `columns` name, or else the two that can be sentences. Throws if that is in doubt, or if they cannot be sentences.
std::pair<size_t, size_t> find_sentence_columns(Table& table, const Cells& words);

}  // namespace spool::data

// Private: the one reader of tables, under sentence pairs and labels.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace spool::data {

/// A file's cells as UTF-8, without their quotes and the spaces around them. Blank rows and title rows are left out.
struct Table {
  struct Row {
    int64_t line;  // where it starts in the file, from 1
    std::vector<std::string> cells;
  };

  std::string path;
  std::string format;  // such as "CSV" or "JSON Lines"
  /// JSON Lines' keys. Of other formats, only the caller can tell whether the first row is a header.
  std::vector<std::string> names;
  /// They need not be equally long. In a file without separators, each has one cell.
  std::vector<Row> rows;
  std::vector<std::string> notes;  // what was passed over, for the user
};

/// TSV, CSV with commas or semicolons, or JSON Lines; plain or gzipped. `encoding` is iconv's name, or "".
Table read_table(const std::string& path, const std::string& encoding);

/// The index of the column that a word of --columns means: a number from 1, or a name in any letter case from `names`
/// or else the first row. Throws, listing the columns, if there is none.
size_t find_column(const Table& table, const std::string& word);

}  // namespace spool::data

// A table's header and columns. read_table.cpp makes its rows.
#include <spool/data/text/table.hpp>

#include <algorithm>
#include <spool/core/error.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text/characters.hpp>
#include <utility>

namespace spool::data {

using detail::require;

namespace {

/// Its first 30 bytes or so, for a message.
std::string excerpt(const std::string& cell) {
  size_t end = 30;
  while (end < cell.size() && (cell[end] & 0xc0) == 0x80) ++end;  // within a character
  return printable(cell.substr(0, end)) + (end < cell.size() ? "..." : "");
}

/// The columns that a name means. "de" is short for "translation.de".
std::vector<size_t> columns_named(const Cells& header, const std::string& word) {
  const std::string wanted = lowercase(std::string(trimmed(word)));
  std::vector<size_t> whole, short_for;
  for (size_t column = 0; column < header.size(); ++column) {
    const std::string name = lowercase(header[column]);
    if (name == wanted) whole.push_back(column);
    if (name.ends_with("." + wanted)) short_for.push_back(column);
  }
  return whole.empty() ? short_for : whole;
}

size_t filled_width(const Cells& cells) {
  return std::find_if(cells.rbegin(), cells.rend(), [](const auto& cell) { return !cell.empty(); }).base() -
         cells.begin();
}

}  // namespace

const std::string& Table::Row::operator[](size_t column) const {
  static const std::string none;
  return column < cells.size() ? cells[column] : none;
}

void Table::add_row(int64_t line, Cells cells) {
  require(cells.size() <= most_columns, path, "line ", line, " has over 10,000 columns, which is the limit.");
  if (filled_width(cells) == 0) return;
  unchecked_bytes += static_cast<int64_t>(2 * sizeof(Row) + cells.capacity() * sizeof(std::string));
  if (unchecked_bytes >= 32 << 20) detail::require_room(path, 2 * std::exchange(unchecked_bytes, 0));
  rows.push_back({line, std::move(cells)});
}

void Table::note(const std::string& line) { notes.push_back(without_secrets(printable(path)) + ": " + line); }

void Table::start_at(std::optional<size_t> header_row) {
  if (header_row) {
    if (*header_row > 0) note(detail::text("what stands above line ", rows[*header_row].line, " is taken as a title"));
    header = std::move(rows[*header_row].cells);
    rows.erase(rows.begin(), rows.begin() + static_cast<int64_t>(*header_row) + 1);
    std::erase_if(rows, [&](const Row& row) { return row.cells == header; });  // in files that `cat` has joined
  }
  width = std::max(width, filled_width(header));
  const auto is_wide = [&](const Row& row) { return filled_width(row.cells) > width; };
  const auto wide = std::find_if(rows.begin(), rows.end(), is_wide);
  if (wide == rows.end()) return;
  require(separator == '\t', path, "line ", wide->line, " has ", filled_width(wide->cells),
          " cells, but the table has ", width, " columns. Put quotes around a cell that holds a '",
          std::string{separator}, "'.");
  note(detail::text("rows with more than the usual ", width, " cells: ", std::count_if(wide, rows.end(), is_wide),
                    ", the first in line ", wide->line, "; they are left out, since a tab may be part of their text"));
  std::erase_if(rows, is_wide);
}

std::optional<size_t> Table::row_with_names(const Cells& words) const {
  if (!header.empty() ||
      std::all_of(words.begin(), words.end(), [](const auto& word) { return is_count(trimmed(word)); }))
    return std::nullopt;
  for (size_t row = 0; row < std::min(rows.size(), most_titles); ++row) {
    const auto is_there = [&](const std::string& word) {
      return is_count(trimmed(word)) || !columns_named(rows[row].cells, word).empty();
    };
    if (std::all_of(words.begin(), words.end(), is_there)) return row;
  }
  return std::nullopt;
}

size_t Table::column(const std::string& word) const {
  const bool numbered = is_count(trimmed(word));
  const std::vector<size_t> found =
      numbered ? std::vector<size_t>{std::stoul(std::string(trimmed(word))) - 1} : columns_named(header, word);
  const bool several = found.size() > 1;
  require(found.size() == 1 && found[0] < width, path, several ? "several columns are '" : "there is no column '",
          printable(word), "'. Give ", option("columns"), " by name, or by number from 1: ", overview(), ".");
  return found[0];
}

bool Table::has_column(const std::string& name) const { return !columns_named(header, name).empty(); }

std::string Table::title(size_t column) const {
  const bool named = column < header.size() && !header[column].empty();
  return detail::text(column + 1, named ? " (" + excerpt(header[column]) + ")" : "");
}

std::string Table::overview() const {
  constexpr size_t shown = 12;
  std::string text;
  for (size_t column = 0; column < std::min(width, shown); ++column)
    text += (column > 0 ? ", " : "") + title(column) + (rows.empty() ? "" : " '" + excerpt(rows[0][column]) + "'");
  return text + (width > shown ? ", ..." : "");
}

std::vector<std::string_view> Table::sample(size_t column) const {
  std::vector<std::string_view> cells;
  for (size_t i = 0, looks = std::min<size_t>(rows.size(), 1000); i < looks; ++i) {
    if (const std::string& cell = rows[i * rows.size() / looks][column]; !cell.empty()) cells.push_back(cell);
  }
  return cells;
}

}  // namespace spool::data

// From a file's lines to rows of cells: which format it has, and what its quotes mean.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/data/text/table.hpp>
#include <utility>

namespace spool::data {

using detail::require;

namespace {

using Lines = std::span<const std::string>;

/// At each separator, whatever the quotes.
Cells split_plainly(std::string_view line, char separator) {
  Cells cells;
  for (size_t start = 0, end = 0; start <= line.size() && cells.size() <= Table::most_columns; start = end + 1) {
    end = std::min(line.find(separator, start), line.size());
    cells.emplace_back(trimmed(line.substr(start, end - start)));
  }
  return cells;
}

bool begins_with_quote(const std::string& cell) { return cell.starts_with('"'); }
bool leaves_quote_open(const std::string& cell) {
  return begins_with_quote(cell) && std::count(cell.begin(), cell.end(), '"') % 2 == 1;
}
bool is_quoted(const std::string& cell) { return cell.size() >= 2 && cell.front() == '"' && cell.back() == '"'; }

/// One row as a CSV writer quotes it.
struct QuotedRow {
  Cells cells;
  size_t lines = 1;
};

/// The row that begins with the first of these lines, or nothing if its quotes break the rules of RFC 4180. A quoted
/// cell may go on for up to 1,000 lines.
std::optional<QuotedRow> read_quoted_row(Lines lines, char separator) {
  QuotedRow row;
  const auto skip_spaces = [](std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(' '), text.size()));
  };
  for (std::string_view rest = lines[0]; row.cells.size() <= Table::most_columns; rest.remove_prefix(1)) {
    std::string& cell = row.cells.emplace_back();
    if (rest = skip_spaces(rest); !rest.starts_with('"')) {
      cell = rest.substr(0, rest.find(separator));
      rest.remove_prefix(cell.size());
    }
    while (rest.starts_with('"')) {  // a doubled quote closes the cell and opens it again
      for (rest.remove_prefix(1); rest.find('"') == std::string_view::npos; rest = lines[row.lines++]) {
        if (row.lines == std::min<size_t>(lines.size(), 1000)) return std::nullopt;
        cell.append(rest) += '\n';
      }
      cell += rest.substr(0, rest.find('"'));
      rest.remove_prefix(rest.find('"') + 1);
      if (rest.starts_with('"')) cell += '"';
    }
    if (rest = skip_spaces(rest); rest.empty()) break;
    if (rest[0] != separator) return std::nullopt;
  }
  return row;
}

/// How well a separator explains the first 1,000 rows.
struct Fit {
  char separator;
  size_t rows = 0, split = 0;  // in all, and with two cells or more
  size_t width = 1, even = 0;  // the commonest number of cells from 2 up, and the rows that have it

  Fit(Lines lines, char candidate) : separator(candidate) {
    std::map<size_t, size_t> widths;
    for (size_t at = 0; at < lines.size() && rows < 1000; ++at) {
      if (trimmed(lines[at]).empty()) continue;
      Cells cells = split_plainly(lines[at], separator);
      if (std::any_of(cells.begin(), cells.end(), leaves_quote_open)) {
        if (auto quoted = read_quoted_row(lines.subspan(at), separator);
            quoted && (separator != '\t' || quoted->cells.size() > 1)) {
          cells = std::move(quoted->cells);
          at += quoted->lines - 1;
        }
      }
      ++rows;
      if (cells.size() < 2) continue;
      ++split;
      if (++widths[cells.size()] >= even) std::tie(width, even) = std::pair(cells.size(), widths[cells.size()]);
    }
  }
};

/// Sentences have commas, but seldom tabs. So tabs need not be even, and a semicolon wins a tie with a comma.
Fit choose_separator(Lines lines) {
  const Fit tabs(lines, '\t');
  if (2 * tabs.split > tabs.rows) return tabs;
  Fit best = tabs;
  best.even = tabs.split;
  for (const char separator : {';', ',', '|'}) {
    if (const Fit other(lines, separator); other.even > best.even && 3 * other.even >= other.rows) best = other;
  }
  return best;
}

/// A cell of a TSV file, where quotes may be part of a sentence. A spreadsheet quotes every text, or those that hold
/// quotes, and doubles those. A sentence that is simply in quotes has none doubled.
std::string unquote(const std::string& cell, bool all_quoted) {
  if (!is_quoted(cell)) return cell;
  std::string inside;
  for (size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' && (at + 2 >= cell.size() || cell[++at] != '"')) return cell;
    inside += cell[at];
  }
  return all_quoted || inside.size() + 2 < cell.size() ? std::string(trimmed(inside)) : cell;
}

class RowSplitter {
 public:
  RowSplitter(std::vector<std::string>& lines, Table& table) : lines_(lines), table_(table) {}

  void split() {
    for (size_t at = 0; at < lines_.size();) {
      Cells cells = split_plainly(lines_[at], table_.separator);
      std::optional<QuotedRow> quoted = table_.separator == '\t' ? quoted_in_tsv(at, cells) : quoted_in_csv(at, cells);
      if (quoted) cells = std::move(quoted->cells);
      for (std::string& cell : cells) cell = quoted ? trimmed(cell) : cell;
      const size_t before = table_.rows.size();
      table_.add_row(static_cast<int64_t>(at) + 1, std::move(cells));
      if (table_.separator == '\t' && !quoted && table_.rows.size() > before) plain_rows_.push_back(before);
      for (const size_t end = at + (quoted ? quoted->lines : 1); at < end; ++at) lines_[at] = std::string();
    }
    const bool all_quoted = quotes_every_text();
    for (const size_t row : plain_rows_) {
      for (std::string& cell : table_.rows[row].cells) cell = unquote(cell, all_quoted);
    }
  }

 private:
  std::optional<QuotedRow> quoted_in_csv(size_t at, const Cells& plain) const {
    if (std::none_of(plain.begin(), plain.end(), begins_with_quote)) return std::nullopt;
    std::optional<QuotedRow> row = read_quoted_row(Lines(lines_).subspan(at), table_.separator);
    require(row || (plain.size() <= table_.width && std::none_of(plain.begin(), plain.end(), leaves_quote_open)),
            table_.path, "line ", at + 1,
            " has a quote that does not close at the end of its cell. Put the cell in quotes, and double those in it.");
    return row;
  }

  /// Many TSV files have no quoting, and sentences that open a quotation. So a quote holds a tab or a line break only
  /// where the lines would be uneven without it.
  std::optional<QuotedRow> quoted_in_tsv(size_t at, const Cells& plain) {
    if (std::none_of(plain.begin(), plain.end(), leaves_quote_open)) return std::nullopt;
    const auto is_even = [&](const std::string& line) {
      return static_cast<size_t>(std::count(line.begin(), line.end(), '\t')) + 1 == table_.width;
    };
    std::optional<QuotedRow> row = read_quoted_row(Lines(lines_).subspan(at), table_.separator);
    if (!row || row->cells.size() != table_.width) return std::nullopt;
    const Lines spanned = Lines(lines_).subspan(at, row->lines);
    if (!std::all_of(spanned.begin(), spanned.end(), is_even)) return row;
    if (!std::exchange(doubted_, true)) {
      table_.note(detail::text("line ", at + 1, " opens a quote that line ", at + row->lines,
                               " closes, but each has all its cells, so each is taken as a row"));
    }
    return std::nullopt;
  }

  /// By the first two cells of each row that are not numbers. The first row may be a header without quotes.
  bool quotes_every_text() const {
    for (const size_t row : plain_rows_) {
      const Cells& cells = table_.rows[row].cells;
      if (cells.size() < 2 || (row == 0 && table_.rows.size() > 2)) continue;
      for (size_t column = 0, texts = 0; column < cells.size() && texts < 2; ++column) {
        if (cells[column].find_first_not_of("0123456789.-") == std::string::npos) continue;
        if (!is_quoted(cells[column])) return false;
        ++texts;
      }
    }
    return true;
  }

  std::vector<std::string>& lines_;
  Table& table_;
  std::vector<size_t> plain_rows_;  // of a TSV file
  bool doubted_ = false;
};

/// The rows at the top that have a single cell filled, and in CSV those that are too short.
void drop_titles(Table& table) {
  const auto is_title = [&](const Table::Row& row) {
    const auto filled =
        std::count_if(row.cells.begin(), row.cells.end(), [](const auto& cell) { return !cell.empty(); });
    return filled < 2 || (table.separator != '\t' && row.cells.size() < table.width);
  };
  const auto last = table.rows.begin() + static_cast<int64_t>(std::min(table.rows.size(), Table::most_titles));
  const auto first = std::find_if_not(table.rows.begin(), last, is_title);
  if (first == last || first == table.rows.begin()) return;
  table.note(detail::text("what stands above line ", first->line, " is taken as a title"));
  table.rows.erase(table.rows.begin(), first);
}

/// Whether the file, which begins with this line, is JSON Lines. Formats that are no tables are refused.
bool is_json_lines(const std::string& path, std::string_view first, Lines lines) {
  const auto top = lines.begin() + std::min<int64_t>(std::ssize(lines), Table::most_titles);
  if (first.starts_with("<?xml") || first.starts_with("<tmx") || first.starts_with("<!DOCTYPE")) {
    const bool tmx =
        std::any_of(lines.begin(), top, [](const std::string& line) { return line.find("<tmx") != std::string::npos; });
    detail::fail(path, tmx ? "this is TMX, a translation memory in XML" : "this is XML or HTML",
                 ", which spool does not read. Export it as TSV, CSV or JSON Lines",
                 tmx ? ", or as two aligned files, which OPUS calls the Moses format." : ".");
  }
  const bool list_of_rows = first.starts_with("[{\"") || first.starts_with("[[\"");
  require(first != "[" && first != "{" && !list_of_rows, path,
          "this is one JSON document. spool reads JSON Lines, which has one whole object on each line.");
  const auto is_object = [](std::string_view line) {
    return line.starts_with("{\"") && line.find('\t') == std::string_view::npos;
  };
  return ((first.starts_with('{') || first.starts_with('[')) && nlohmann::json::accept(first)) || is_object(first) ||
         std::any_of(lines.begin(), top, is_object);  // below a comment, which the reader then names
}

}  // namespace

Table read_table(const std::string& path, const std::string& encoding) {
  std::vector<std::string> lines = read_lines(path, encoding);
  if (lines.size() == 1 && lines[0].find('\r') != std::string::npos)
    lines = split_lines(lines[0], path);  // CR, and a last LF
  Table table{path};
  const auto first = std::find_if(lines.begin(), lines.end(), [](const auto& line) { return !trimmed(line).empty(); });
  if (first != lines.end() && is_json_lines(path, trimmed(*first), lines)) {
    read_json_lines(lines, table);
    return table;
  }
  const Fit fit = choose_separator(lines);
  table.separator = fit.separator;
  table.width = fit.width;
  table.format = fit.width < 2           ? "lines"
                 : fit.separator == '\t' ? "TSV"
                 : fit.separator == ','  ? "CSV"
                                         : std::string("CSV with '") + fit.separator + "'";
  RowSplitter(lines, table).split();
  if (table.width >= 2) drop_titles(table);
  return table;
}

}  // namespace spool::data

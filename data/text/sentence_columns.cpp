// Which columns of a table are the sentences.
#include <algorithm>
#include <set>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/data/text/table.hpp>

namespace spool::data {

using detail::require;

namespace {

constexpr std::string_view source_words = " source src input original 원문 ",
                           target_words = " target tgt trg output translation translations 번역문 ",
                           general_words = " text texts sentence sentences words ";
constexpr std::string_view languages =
    " english german french spanish italian portuguese dutch russian korean japanese chinese arabic turkish polish"
    " czech swedish danish finnish norwegian greek hebrew hindi thai vietnamese indonesian ukrainian romanian"
    " hungarian persian deutsch englisch français anglais español inglés italiano português русский"
    " 영어 한국어 日本語 英語 中文 英文"
    " en de fr es it pt nl ru ko kr ja zh ar tr pl cs sv fi uk ro hu vi"
    " eng deu ger fra fre spa ita por nld rus kor jpn zho cmn ara tur pol ";

/// "translation.en_US" -> "en".
std::vector<std::string> heading_words(std::string cell) {
  constexpr size_t longest = 200;
  if (cell.size() > longest) return {};
  if (cell.starts_with("translation.")) cell.erase(0, cell.find('.') + 1);
  if (cell.size() == 5 && (cell[2] == '-' || cell[2] == '_')) cell.resize(2);
  std::replace_if(
      cell.begin(), cell.end(), [](char letter) { return is_among(std::string{letter}, " _ / ( ) "); }, ' ');
  return split_words(normalize_text(cell), false);
}

bool heading_has(const std::string& cell, std::string_view list) {
  const std::vector<std::string> words = heading_words(cell);
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) { return is_among(word, list); });
}

/// A number, an id, a date, a file or a web address.
bool is_code(std::string_view cell) {
  const auto has = [&](const char* letters) { return cell.find_first_of(letters) != std::string_view::npos; };
  if (std::any_of(cell.begin(), cell.end(), [](char letter) { return (letter & 0x80) != 0; })) return false;
  if (has(" ")) return has(":") && cell.find_first_not_of("0123456789 :-/.+") == std::string_view::npos;
  return has("0123456789_") || cell.find("://") != std::string_view::npos;
}

bool ends_like_a_sentence(std::string_view cell) {
  constexpr std::string_view ends[] = {".", "!", "?", "。", "！", "？", "।"};
  return std::any_of(std::begin(ends), std::end(ends), [&](std::string_view end) { return cell.ends_with(end); });
}

/// What a sample of a column's cells shows.
struct Column {
  bool prose = false, codes = false;
  std::string fault = {};  // why it cannot be sentences

  explicit Column(const std::vector<std::string_view>& cells) {
    const auto share = [&](const auto& holds) {
      return static_cast<double>(std::count_if(cells.begin(), cells.end(), holds)) / static_cast<double>(cells.size());
    };
    if (cells.empty()) {
      fault = "nothing";
      return;
    }
    prose = share(ends_like_a_sentence) > 0.5;
    codes = !prose && share(is_code) >= 0.75;
    const size_t different = std::set(cells.begin(), cells.end()).size();
    if (codes) {
      fault = "numbers or ids";
    } else if (!prose && different <= 50 && 3 * different <= cells.size()) {
      fault = "the same few words";
    }
  }
};

std::vector<Column> columns_of(const Table& table) {
  std::vector<Column> columns;
  for (size_t column = 0; column < table.width; ++column) columns.emplace_back(table.sample(column));
  return columns;
}

/// A header names two languages, or has words above a column of numbers.
std::optional<size_t> find_header(const Table& table) {
  const std::vector<Column> columns = columns_of(table);
  for (size_t row = 0; row < std::min(table.rows.size(), Table::most_titles); ++row) {
    const Cells& cells = table.rows[row].cells;
    if (std::count_if(cells.begin(), cells.end(), names_a_language) >= 2 &&
        std::none_of(cells.begin(), cells.end(), ends_like_a_sentence)) {
      const auto is_constant = [&](size_t column) {
        return table.rows[(row + 1) % table.rows.size()][column] == cells[column];
      };
      const size_t named = std::find_if(cells.begin(), cells.end(), names_a_language) - cells.begin();
      if (table.rows.size() == 1 || !is_constant(named)) return row;  // or else each row names its languages
    }
    // Only a title stands above a header, and it has a label such as "Exported:", or fewer cells.
    const bool title = cells.size() != table.width || cells[0].ends_with(':') || cells[0].starts_with('#') ||
                       std::count(cells.begin(), cells.end(), "") > 0;
    if (!title && (table.separator == '\t' || row >= 3)) break;
  }
  const Table::Row& first = table.rows[0];
  if (std::any_of(first.cells.begin(), first.cells.end(), ends_like_a_sentence)) return std::nullopt;
  for (size_t column = 0; column < table.width && table.width > 2; ++column) {
    const bool word = first[column].find_first_of("0123456789") == std::string::npos;
    if (columns[column].codes && word && (column == 0 || !first[column].empty())) return 0;
  }
  return std::nullopt;
}

std::pair<size_t, size_t> choose(const Table& table, const std::vector<Column>& columns) {
  std::vector<size_t> possible;
  std::vector<size_t> named;
  for (size_t column = 0; column < table.width; ++column) {
    if (!columns[column].fault.empty()) continue;
    possible.push_back(column);
    if (column < table.header.size() && names_a_language(table.header[column])) named.push_back(column);
  }
  if (possible.size() < 2) return {0, 1};
  std::vector<size_t> prose = possible;
  std::erase_if(prose, [&](size_t column) { return !columns[column].prose; });
  const bool leading = possible[1] == 1;
  // A first column without full stops, before two with them, is a title or a speaker. It could also be a dictionary's
  // word.
  const bool doubt = leading ? !columns[0].prose && prose.size() >= 2 : prose.size() != 2;
  const std::vector<size_t>& advised = prose.size() >= 2 ? prose : possible;
  require(named.size() == 2 || possible.size() == 2 || !doubt || (leading && named.size() > 2 && named[1] == 1),
          table.path, "more than two columns could be the sentences: ", table.overview(), ". Choose two, as in ",
          option("columns", detail::text(advised[0] + 1, ",", advised[1] + 1)), ".");
  const std::vector<size_t>& chosen = named.size() == 2 ? named : possible.size() == 2 || leading ? possible : prose;
  const bool reversed = chosen[1] < table.header.size() && heading_has(table.header[chosen[0]], target_words) &&
                        heading_has(table.header[chosen[1]], source_words);
  return {chosen[reversed ? 1 : 0], chosen[reversed ? 0 : 1]};
}

}  // namespace

bool names_a_language(const std::string& cell) {
  const std::vector<std::string> words = heading_words(cell);
  return !words.empty() && std::all_of(words.begin(), words.end(), [](const std::string& word) {
    return is_among(word, languages) || is_among(word, source_words) || is_among(word, target_words) ||
           is_among(word, general_words);
  });
}

std::pair<size_t, size_t> find_sentence_columns(Table& table, const Cells& words) {
  require(words.empty() || words.size() == 2, table.path, option("columns"),
          " takes two: the source and the target, as in 2,3.");
  std::optional<size_t> header = table.row_with_names(words);
  if (!header && table.header.empty()) header = find_header(table);
  table.start_at(header);
  require(!table.rows.empty(), table.path, "the file has no pair of sentences.");
  const std::vector<Column> columns = columns_of(table);
  const auto [source, target] =
      words.empty() ? choose(table, columns) : std::pair(table.column(words[0]), table.column(words[1]));

  // Numbers may be meant, as in spelling them out; but not beside real sentences, or by chance among other columns.
  for (const auto& [one, other] : {std::pair(source, target), std::pair(target, source)}) {
    const Column& column = columns[one];
    if (column.fault.empty()) continue;
    const std::string finding = detail::text("column ", table.title(one), " holds ", column.fault);
    const bool by_chance = words.empty() && table.width > 2 && column.codes && one == 0;
    require(!columns[other].prose && !by_chance, table.path, finding, ", so it cannot be sentences. The columns are ",
            table.overview(), ". ", table.width > 2 ? "Choose two with " + option("columns") + ". " : "",
            "If it is meant, give the two columns as files of their own, with ", option("source"), " and ",
            option("target"), ".");
    if (column.codes) table.note(finding + ", and is taken as sentences");
  }
  return {source, target};
}

}  // namespace spool::data

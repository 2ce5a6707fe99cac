#include <spool/data/layout/label_columns.hpp>

#include <map>
#include <set>
#include <spool/data/formats/picture_files.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

using Columns = std::vector<size_t>;

constexpr std::string_view label_words =
    " label labels class classes classname category target species breed diagnosis dx synset wnid predictionstring ";
constexpr std::string_view file_words = " file filename filepath path image img imageid picture photo id name ";

bool header_has(const Table& table, size_t column, std::string_view list) {
  std::string name = column < table.header.size() ? lowercase(table.header[column].substr(0, 100)) : "";
  std::replace_if(
      name.begin(), name.end(), [](char letter) { return letter == '_' || letter == '-' || letter == '.'; }, ' ');
  for (size_t start = 0, end = 0; start < name.size(); start = end + 1) {
    end = std::min(name.find(' ', start), name.size());
    if (is_among(std::string_view(name).substr(start, end - start), list)) return true;
  }
  return false;
}

bool is_number(std::string_view cell) {
  return cell.find_first_not_of("0123456789.,-+") == std::string_view::npos &&
         cell.find_first_of("0123456789") != std::string_view::npos;
}

template <class Holds>
bool all_cells(const Table& table, size_t column, const Holds& holds) {
  const std::vector<std::string_view> cells = table.sample(column);
  return !cells.empty() && std::all_of(cells.begin(), cells.end(), holds);
}

/// Keeps those for which `holds`, unless that is none.
template <class Holds>
void prefer(Columns& columns, const Holds& holds) {
  if (std::any_of(columns.begin(), columns.end(), holds)) std::erase_if(columns, std::not_fn(holds));
}

/// Those that name at least half as many different pictures as the best one does.
Columns columns_of_pictures(const Table& table, const FindPicture& find) {
  std::vector<std::set<int64_t>> named(Table::most_columns);
  for (size_t i = 0, looks = std::min<size_t>(table.rows.size(), 20'000); i < looks; ++i) {
    const Cells& cells = table.rows[i * table.rows.size() / looks].cells;
    for (size_t column = 0; column < cells.size(); ++column) {
      if (const int64_t picture = find(cells[column]); picture >= 0) named[column].insert(picture);
    }
  }
  size_t most = 1;
  for (const auto& pictures : named) most = std::max(most, pictures.size());
  Columns columns;
  for (size_t column = 0; column < table.width; ++column) {
    if (2 * named[column].size() >= most) columns.push_back(column);
  }
  // Row numbers and labels match files such as 7.jpg too.
  prefer(columns, [&](size_t column) { return is_picture(table.rows.back()[column]); });
  return columns;
}

/// The last row above the pictures that does not look like a picture's.
std::optional<size_t> find_header(const Table& table, size_t file, const FindPicture& find) {
  std::optional<size_t> header;
  for (size_t row = 0; row < std::min(table.rows.size(), Table::most_titles) && find(table.rows[row][file]) < 0;
       ++row) {
    const Cells& cells = table.rows[row].cells;
    if (std::none_of(cells.begin(), cells.end(), [](const std::string& cell) { return is_picture(cell); }) &&
        table.rows[row][file].find_first_of("0123456789") == std::string::npos)
      header = row;
  }
  return header;
}

/// Whether the two divide the rows into the same groups, as a class's number and its name do.
bool are_equivalent(const Table& table, size_t a, size_t b) {
  std::map<std::string_view, std::string_view> forth, back;
  return std::all_of(table.rows.begin(), table.rows.end(), [&](const Table::Row& row) {
    return forth.emplace(row[a], row[b]).first->second == row[b] &&
           back.emplace(row[b], row[a]).first->second == row[a];
  });
}

bool is_one(std::string_view cell) { return cell == "1" || cell == "1.0"; }

void choose_labels(const Table& table, LabelColumns& found) {
  Columns others;
  for (size_t column = 0; column < table.width; ++column) {
    if (column != found.file && column != found.part && !table.sample(column).empty()) others.push_back(column);
  }
  const auto is_named = [&](size_t column) { return header_has(table, column, label_words); };
  const auto is_text = [&](size_t column) { return !all_cells(table, column, is_number); };
  const auto is_flag = [&](size_t column) {
    return all_cells(table, column, [](std::string_view cell) { return is_one(cell) || cell == "0" || cell == "0.0"; });
  };
  found.labels = others;
  found.named = std::any_of(others.begin(), others.end(), is_named);
  if (others.size() < 2 ||
      (others.back() < table.header.size() && !found.named && std::all_of(others.begin(), others.end(), is_flag)))
    return;
  Columns& left = found.labels;
  prefer(left, is_named);
  prefer(left, [&](size_t column) { return !header_has(table, column, " id index ") || is_named(column); });
  prefer(left, [&](size_t column) {
    return column >= table.header.size() || !table.header[column].empty();
  });                                               // pandas' row numbers
  if (table.header.empty()) prefer(left, is_text);  // a name, and the numbers of a box
  constexpr size_t most_compared = 4;
  if (left.size() <= most_compared &&
      std::all_of(left.begin() + 1, left.end(), [&](size_t other) { return are_equivalent(table, left[0], other); })) {
    prefer(left, is_text);
    left.resize(1);
  }
  require(left.size() == 1, table.path, "more than one column could be the label: ", table.overview(),
          ". Choose the file and the label, as in --columns ", found.file + 1, ",", left[0] + 1, ".");
}

}  // namespace

std::string LabelColumns::label_of(const Table& table, const Table::Row& row) const {
  if (labels.size() > 1) {
    const auto marked = [&](size_t column) { return is_one(row[column]); };
    const auto end = std::lower_bound(labels.begin(), labels.end(), row.cells.size());
    require(std::count_if(labels.begin(), end, marked) <= 1, table.path, "line ", row.line,
            " marks several classes, but an image may have one. To learn one of the columns, pass --columns ", file + 1,
            ",", labels[0] + 1, ".");
    const auto own = std::find_if(labels.begin(), end, marked);
    return own == end ? "" : table.header[*own];
  }
  std::string label = row[labels[0]];
  // ImageNet's synset before the numbers of its boxes; a whole number that a spreadsheet has given decimals.
  if (label.size() > 10 && label[0] == 'n' && is_count(label.substr(1, 8)) && label[9] == ' ') label.resize(9);
  if (!is_number(label)) return label;
  const size_t point = label.find_first_of(".,");
  if (point != std::string::npos && label.find_first_not_of('0', point + 1) == std::string::npos) label.resize(point);
  return label;
}

std::optional<Role> LabelColumns::role_of(const Table::Row& row) const {
  const std::optional<PartName> name = part ? part_named(row[*part].substr(0, 100)) : std::nullopt;
  return name ? std::optional(name->role) : std::nullopt;
}

void split_at_spaces(Table& table) {
  std::vector<Cells> by_words;
  bool even = true;
  for (Table::Row& row : table.rows) {
    const std::string line = row[0];
    Cells& words = by_words.emplace_back();
    size_t cut = 0;  // after the file, which is the first word unless a later one has a picture's ending
    for (size_t start = 0; start < line.size() && words.size() < Table::most_columns;
         start = line.find_first_not_of(' ', start)) {
      words.push_back(line.substr(start, line.find(' ', start) - start));
      start += words.back().size();
      if (words.size() == 1 || (is_picture(words.back()) && start < line.size() && !is_picture(line.substr(0, cut))))
        cut = start;
    }
    even = even && words.size() == by_words[0].size() && cut == words[0].size();
    row.cells = {line.substr(0, cut), std::string(trimmed(line.substr(cut)))};
  }
  table.width = 2;
  // Numbers after the label, such as those of a box, are columns; the words of "golden retriever" are not.
  if (!even || by_words.empty() || by_words[0].size() < 3 || !is_number(by_words.back().back())) return;
  table.width = by_words[0].size();
  for (size_t i = 0; i < by_words.size(); ++i) table.rows[i].cells = std::move(by_words[i]);
}

std::optional<LabelColumns> find_label_columns(Table& table, const Cells& words, const FindPicture& find) {
  require(words.empty() || words.size() == 2, table.path, "--columns takes two: the file and the label, as in 1,2.");
  Columns files = table.rows.empty() ? Columns() : columns_of_pictures(table, find);
  if (files.empty()) return std::nullopt;
  std::optional<size_t> header = table.row_with_names(words);
  if (!header && table.header.empty()) header = find_header(table, files.back(), find);
  table.start_at(header);

  LabelColumns found;
  if (words.empty()) {
    prefer(files, [&](size_t column) { return !header_has(table, column, label_words); });
    prefer(files, [&](size_t column) { return header_has(table, column, file_words); });
    // Labels repeat, and files do not.
    prefer(files, [&](size_t column) {
      const std::vector<std::string_view> cells = table.sample(column);
      return std::set(cells.begin(), cells.end()).size() == cells.size();
    });
    require(files.size() == 1, table.path, "more than one column could name the images: ", table.overview(),
            ". Choose the file and the label, as in --columns ", files[0] + 1, ",", table.width, ".");
  }
  found.file = words.empty() ? files[0] : table.column(words[0]);
  if (!words.empty()) found.labels = {table.column(words[1])};
  for (size_t column = 0; column < table.width && table.width > 2; ++column) {
    const auto names_a_part = [](std::string_view cell) {
      return cell.size() < 100 && part_named(std::string(cell)).has_value();
    };
    if (column != found.file && found.labels != Columns{column} && !header_has(table, column, label_words) &&
        all_cells(table, column, names_a_part))
      found.part = column;
  }
  if (words.empty()) choose_labels(table, found);
  if (found.labels.empty() || table.rows.empty()) return std::nullopt;
  return found;
}

}  // namespace spool::data

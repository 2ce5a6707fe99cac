#include <spool/data/layout/label_table.hpp>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/label_cells.hpp>
#include <spool/data/layout/names.hpp>

namespace spool::data {

using detail::require;

namespace {

using Columns = std::vector<size_t>;

constexpr std::string_view label_words =
    " label labels class classes classname classid category target species breed diagnosis dx synset wnid prediction "
    "choice ";
constexpr std::string_view file_words = " file filename filepath path image img imageid picture photo ";
constexpr std::string_view split_words_in_headers = " split set subset partition usage phase ";

template <class Holds>
Columns those(Columns columns, const Holds& holds) {
  std::erase_if(columns, std::not_fn(holds));
  return columns;
}

/// Keeps those for which `holds`, if there are any.
template <class Holds>
void narrow(Columns& columns, const Holds& holds) {
  if (Columns some = those(columns, holds); !some.empty()) columns = std::move(some);
}

bool is_one(std::string_view cell) { return is_among(lowercase(std::string(cell)), " 1 1.0 true "); }
bool is_flag(std::string_view cell) { return is_one(cell) || is_among(lowercase(std::string(cell)), " 0 0.0 false "); }

/// Makes columns of lines such as "cat 1.jpg 3", which have only spaces between their cells. Numbers after the label,
/// such as those of a box, are further columns, but the words of "golden retriever" are not.
void split_at_spaces(Table& table) {
  for (Table::Row& row : table.rows) {
    const std::string line = row[0];
    size_t end = line.find(' ');
    for (size_t at = end; at != std::string::npos && !is_picture(line.substr(0, end)); at = line.find(' ', at + 1)) {
      if (is_picture(std::string_view(line).substr(0, at))) end = at;
    }
    if (end == std::string::npos || (is_picture(line) && !is_picture(line.substr(0, end)))) continue;
    const std::string rest(trimmed(line.substr(end)));
    const Cells words = split_words(rest, false);
    row.cells = words.size() > 2 && is_number(words.back()) ? words : Cells{rest};
    row.cells.insert(row.cells.begin(), line.substr(0, end));
    table.width = std::max(table.width, std::min(row.cells.size(), Table::most_columns));
  }
}

/// Whether the two lists divide the rows into the same groups, as a class's number and its name do.
bool are_equivalent(const Cells& a, const Cells& b) {
  std::map<std::string_view, std::string_view> forth, back;
  for (size_t i = 0; i < a.size(); ++i) {
    if (forth.emplace(a[i], b[i]).first->second != b[i] || back.emplace(b[i], a[i]).first->second != a[i]) return false;
  }
  return true;
}

class TableReader {
 public:
  TableReader(Table& table, const TableContext& context) : table_(table), context_(context) {}

  LabelTable read() {
    const Cells& words = context_.options.table.columns;
    require(words.empty() || words.size() == 2, table_.path, option("columns"),
            " takes two: the file and the label, as in 1,2.");
    if (table_.width < 2) split_at_spaces(table_);
    const Columns files = columns_of_pictures();
    if (files.empty()) return {};
    std::optional<size_t> header = table_.row_with_names(words);
    table_.start_at(header || !table_.header.empty() ? header : find_header(files.back()));
    const auto is_named = [&](const std::string& word) { return is_count(word) || table_.has_column(word); };
    // The labels that the user names may be missing from a table of test images.
    const bool labelled = words.empty() || is_named(words[1]) || own_split_ != Split::test;
    file_ = words.empty() ? choose_file(files) : table_.column(words[0]);
    const Columns given = words.empty() || !labelled ? Columns() : Columns{table_.column(words[1])};

    others_.resize(table_.width);
    std::iota(others_.begin(), others_.end(), 0);
    others_ = those(others_, [&](size_t column) { return column != file_ && given != Columns{column}; });
    match_rows(take_split_column());
    if (const Columns labels = words.empty() ? choose_labels() : given; !labels.empty()) take_labels(labels);
    return std::move(result_);
  }

 private:
  std::string heading(size_t column) const { return column < table_.header.size() ? table_.header[column] : ""; }
  bool is_headed(size_t column, std::string_view list) const { return has_word(heading(column), list); }
  std::string columns_option(size_t label) const { return option("columns", detail::text(file_ + 1, ",", label + 1)); }

  /// The share of a column's filled cells for which `holds`.
  template <class Holds>
  double share(size_t column, const Holds& holds) const {
    const std::vector<std::string_view> cells = table_.sample(column);
    return static_cast<double>(std::count_if(cells.begin(), cells.end(), holds)) /
           static_cast<double>(std::max<size_t>(cells.size(), 1));
  }

  /// Of the rows that name a picture.
  Cells cells_of(size_t column) const {
    Cells cells;
    for (const Table::Row* row : matched_) cells.push_back((*row)[column]);
    return cells;
  }

  /// Row numbers and labels match files such as 7.jpg too. So if a column has the endings of pictures, only it counts.
  Columns columns_of_pictures() const {
    Columns all(table_.width);
    std::iota(all.begin(), all.end(), 0);
    narrow(all, [&](size_t column) { return share(column, is_picture) > 0.5; });
    return those(all, [&](size_t column) {
      const auto names_one = [&](const Table::Row& row) { return context_.find(row[column], own_split_).picture >= 0; };
      const size_t looks = std::min<size_t>(table_.rows.size(), 2'000'000 / table_.width);
      return std::any_of(table_.rows.begin(), table_.rows.begin() + static_cast<int64_t>(looks), names_one);
    });
  }

  /// The last row above the pictures whose cell does not look like a file's name.
  std::optional<size_t> find_header(size_t file) const {
    std::optional<size_t> header;
    for (size_t row = 0; row < std::min(table_.rows.size(), Table::most_titles); ++row) {
      const std::string& cell = table_.rows[row][file];
      if (context_.find(cell, own_split_).picture >= 0) break;
      if (!is_picture(cell) && cell.find_first_of("0123456789") == std::string::npos) header = row;
    }
    return header;
  }

  size_t choose_file(Columns files) {
    narrow(files, [&](size_t column) { return !is_headed(column, label_words); });
    narrow(files, [&](size_t column) { return is_headed(column, file_words); });
    narrow(files, [&](size_t column) { return is_headed(column, " id name "); });
    narrow(files, [&](size_t column) {  // labels repeat, and files do not
      const std::vector<std::string_view> cells = table_.sample(column);
      return std::set(cells.begin(), cells.end()).size() == cells.size();
    });
    file_ = files[0];
    const auto is_twin = [&](size_t column) { return share(column, is_picture) > 0.5; };  // a name and a path
    require(files.size() == 1 || std::all_of(files.begin(), files.end(), is_twin), table_.path,
            "more than one column could name the images: ", table_.overview(),
            ". Choose the file and the label, as in ", columns_option(table_.width - 1), ".");
    return file_;
  }

  /// It has words such as "train", or it is headed as "is_valid" and has 0 and 1.
  std::optional<size_t> take_split_column() {
    const Columns found = those(others_, [&](size_t column) {
      const double words =
          share(column, [](std::string_view cell) { return words_of(cell).size() <= 2 && split_named(cell); });
      return (split_named(heading(column)) && share(column, is_flag) == 1) ||
             (!is_headed(column, label_words) && words > (is_headed(column, split_words_in_headers) ? 0 : 0.5));
    });
    if (found.empty()) return std::nullopt;
    others_ = those(others_, [&](size_t column) { return std::count(found.begin(), found.end(), column) == 0; });
    return found[0];
  }

  Split split_of(const Table::Row& row, size_t column) const {
    if (const auto marked = split_named(heading(column)); marked && is_flag(row[column]))
      return is_one(row[column]) ? *marked : marked == Split::training ? Split::test : Split::training;
    const std::optional<Split> split = split_named(row[column]);
    require(split.has_value(), table_.path, "line ", row.line, " has '", printable(row[column].substr(0, 100)),
            "' in column ", table_.title(column),
            ", which gives the split. Write train, val or test there, or remove the row.");
    return *split;
  }

  void match_rows(std::optional<size_t> split_column) {
    for (const Table::Row& row : table_.rows) {
      const std::optional<Split> split = split_column ? split_of(row, *split_column) : own_split_;
      if (const PictureIndex::Match match = context_.find(row[file_], split); match.picture >= 0) {
        result_.rows.push_back({match, row.line, split});
        matched_.push_back(&row);
        folders_.push_back(context_.folder_class(match.picture));
      } else if (result_.lost++ == 0) {
        result_.first_lost = detail::text("line ", row.line, " (", printable(row[file_].substr(0, 100)), ")");
      }
    }
  }

  /// One column; or one for each class, with a 1 in the row's own; or none.
  Columns choose_labels() const {
    Columns left =
        those(others_, [&](size_t column) { return !context_.heading.empty() && heading(column) == context_.heading; });
    if (left.empty()) left = those(others_, [&](size_t column) { return is_headed(column, label_words); });
    if (left.empty()) {
      if (!context_.heading.empty() && !table_.header.empty() && own_split_ == Split::test) return {};
      left = those(others_, [&](size_t column) { return !table_.sample(column).empty(); });
      const auto marks_a_class = [&](size_t column) { return !heading(column).empty() && share(column, is_flag) == 1; };
      if (left.size() > 1 && std::all_of(left.begin(), left.end(), marks_a_class)) return left;
      narrow(left, [&](size_t column) {
        return column >= table_.header.size() || (!heading(column).empty() && !is_headed(column, " id index "));
      });
      if (table_.header.empty())
        narrow(left, [&](size_t column) { return share(column, is_number) < 1; });  // not a box's numbers
    }
    if (left.size() > 1 && !folders_.empty() && !folders_[0].empty())
      narrow(left, [&](size_t column) { return are_equivalent(cells_of(column), folders_); });
    const auto is_twin = [&](size_t column) { return are_equivalent(cells_of(left[0]), cells_of(column)); };
    require(std::all_of(left.begin(), left.end(), is_twin), table_.path,
            "more than one column could be the label: ", table_.overview(), ". Choose the file and the label, as in ",
            left.empty() ? "" : columns_option(left[0]), ".");
    narrow(left, [&](size_t column) { return share(column, is_number) < 1; });
    left.resize(std::min<size_t>(left.size(), 1));
    return left;
  }

  void take_labels(const Columns& columns) {
    Cells labels = cells_of(columns[0]);
    for (size_t i = 0; columns.size() > 1 && i < labels.size(); ++i) {
      const Columns marked = those(columns, [&](size_t column) { return is_one((*matched_[i])[column]); });
      const bool lists = context_.options.answer == Answer::labels;
      require(marked.size() <= 1 || lists, table_.path, "line ", matched_[i]->line,
              " marks several classes. To learn them all, pass ", option("task", "multi-label"),
              ". To learn one of the columns, pass ", columns_option(columns[0]), ".");
      labels[i] = lists ? "|" : "";
      for (const size_t column : marked) labels[i] += heading(column) + (lists ? "|" : "");
    }
    const std::set<std::string> classes(folders_.begin(), folders_.end());
    result_.repeats_folders =
        !classes.contains("") && are_equivalent(labels, folders_) &&
        std::equal(labels.begin(), labels.end(), folders_.begin(),
                   [&](const auto& label, const auto& folder) { return label == folder || !classes.contains(label); });
    if (columns.size() == 1 && !result_.repeats_folders)
      read_label_cells(table_, columns[0], is_headed(columns[0], label_words) || table_.header.empty(),
                       columns_option(columns[0]), context_.options, labels);
    for (size_t i = 0; i < labels.size(); ++i) result_.rows[i].label = std::move(labels[i]);
    result_.heading = heading(columns[0]);
    result_.description =
        table_.path + (columns.size() > 1 ? ", a column for each class" : ", column " + table_.title(columns[0]));
  }

  Table& table_;
  const TableContext& context_;
  const std::optional<Split> own_split_ = split_named(name_of(table_.path));
  size_t file_ = 0;
  Columns others_;
  std::vector<const Table::Row*> matched_;
  Cells folders_;  // the class folder of each of those
  LabelTable result_;
};

}  // namespace

LabelTable read_label_table(Table& table, const TableContext& context) { return TableReader(table, context).read(); }

}  // namespace spool::data

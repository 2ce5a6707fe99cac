#include <spool/data/layout/label_cells.hpp>

#include <algorithm>
#include <set>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

/// A whole number loses the decimals that a spreadsheet gave it, and a synset the boxes that ImageNet lists after it.
/// Python's list of one name is that name.
std::string plain_label(std::string cell, bool lists) {
  if (cell.size() > 10 && cell[0] == 'n' && is_count(cell.substr(1, 8)) && cell[9] == ' ') cell.resize(9);
  if (cell.starts_with('[') && cell.ends_with(']')) {
    std::erase_if(cell, [](char letter) { return std::string_view("[]'\"").find(letter) != std::string_view::npos; });
    std::replace(cell.begin(), cell.end(), ',', '|');
  }
  const size_t point = cell.find_last_of(lists ? "." : ".,");
  if (is_number(cell) && point != std::string::npos && cell.size() - point != 4 &&  // three digits may be thousands
      cell.find_first_not_of('0', point + 1) == std::string::npos)
    cell.resize(point);
  return lists && cell.empty() ? "|" : detail::compose(cell);  // an empty list is an answer
}

bool means_missing(const std::string& cell) {
  return is_among(lowercase(cell),
                  " na n/a nan -nan null <na> ? - -- #n/a #na #div/0! #ref! #value! #name? #num! #null! ") ||
         cell == "None";
}

void drop_missing(const Table& table, const LayoutOptions& options, std::vector<std::string>& cells) {
  const auto is_code = [](const std::string& cell) {
    return cell.size() == 2 && cell != "NA" &&
           cell.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ") == std::string::npos;
  };
  const bool among_codes = std::any_of(cells.begin(), cells.end(), is_code);
  const bool among_signs = std::count(cells.begin(), cells.end(), "+") > 0;
  for (std::string& cell : cells) {
    if (options.missing.empty() ? !means_missing(cell)
                                : std::count(options.missing.begin(), options.missing.end(), cell) == 0)
      continue;
    const bool doubt = cell == "None" || cell == "Na" || (cell == "NA" && among_codes) || (cell == "-" && among_signs);
    require(!doubt || !options.missing.empty(), table.path, "'", cell,
            "' could be a class, or mean that there is no label. Pass ", option("missing", "empty"),
            " if it is a class, or else ", option("missing", cell), ".");
    cell.clear();
  }
}

/// A label that lists others, as "rust scab" does beside "rust" and "scab", or beside "scab rust"; or "".
std::string find_list(const std::set<std::string>& labels) {
  std::set<std::set<std::string>> seen;
  for (std::string label : labels) {
    std::string whole = label;
    std::replace(label.begin(), label.end(), ',', ' ');
    const std::vector<std::string> parts = split_words(label, false);
    const bool known =
        std::all_of(parts.begin(), parts.end(), [&](const std::string& part) { return labels.contains(part); });
    if (whole.find_first_of("|;") != std::string::npos) return whole;
    if (parts.size() > 1 && (known || !seen.emplace(parts.begin(), parts.end()).second)) return whole;
  }
  return "";
}

/// A fraction, or one of many numbers that have gaps between them or hardly repeat; or "".
std::string find_measurement(const std::set<std::string>& labels, size_t rows, bool named) {
  if (labels.empty() || !std::all_of(labels.begin(), labels.end(), is_number)) return "";
  double highest = 0;
  for (const std::string& label : labels) {
    const size_t point = label.find_last_of(".,");
    if (point != std::string::npos && (label[point] == '.' || label.size() - point != 4)) return label;
    highest = std::max(highest, std::strtod(label.c_str(), nullptr));
  }
  const bool gaps = highest > static_cast<double>(labels.size());
  return gaps && (named ? labels.size() > 10 && 2 * labels.size() > rows : labels.size() > 5) ? *labels.rbegin() : "";
}

}  // namespace

bool is_number(std::string_view cell) {
  return cell.find_first_not_of("0123456789.,-+") == std::string_view::npos &&
         cell.find_first_of("0123456789") != std::string_view::npos;
}

void read_label_cells(const Table& table, size_t column, bool named, const std::string& advice,
                      const LayoutOptions& options, std::vector<std::string>& cells) {
  for (std::string& cell : cells)
    cell = options.answer == Answer::number ? cell : plain_label(cell, options.answer == Answer::labels);
  drop_missing(table, options, cells);
  if (!options.table.columns.empty() || options.answer != Answer::one_class) return;

  std::set<std::string> labels(cells.begin(), cells.end());
  labels.erase("");
  const std::string measurement = find_measurement(labels, cells.size(), named);
  require(measurement.empty(), table.path, "column ", table.title(column), " holds measurements such as ", measurement,
          ". To predict them, pass ", option("task", "regression"), ". If they are classes, pass ", advice, ".");
  const std::string list = find_list(labels);
  require(list.empty(), table.path, "column ", table.title(column), " gives a picture several labels, as in '",
          printable(list), "'. To learn them all, pass ", option("task", "multi-label"),
          ". If that is one class, pass ", advice, ".");
}

}  // namespace spool::data

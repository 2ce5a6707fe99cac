// JSON Lines as a table. Each key is a column, and a nested one is named as in "translation.de". A line may also be an
// array of cells. The values of an array within an object are joined by "|".
#include <map>
#include <nlohmann/json.hpp>
#include <spool/core/error.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/data/text/table.hpp>
#include <utility>

namespace spool::data {
namespace {

using Json = nlohmann::ordered_json;

int64_t count_keys(const std::string& line) {
  int64_t count = 0;
  for (size_t at = 0; (at = line.find("\":", at)) != std::string::npos; ++at) ++count;
  return count;
}

class RowReader {
 public:
  explicit RowReader(Table& table) : table_(table) {}

  void read(const std::string& line, int64_t number) {
    detail::require_parsable(table_.path, detail::text("line ", number).c_str(), line);
    detail::require(count_keys(line) <= int64_t{Table::most_columns}, table_.path, "line ", number,
                    " has over 10,000 columns, which is the limit.");
    try {
      const Json row = Json::parse(line);
      if (row.is_object()) take("", row);
      if (!row.is_object()) std::transform(row.begin(), row.end(), std::back_inserter(cells_), text_of);
    } catch (const Json::exception& error) {
      const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
      detail::fail(table_.path, "line ", number, " is not JSON at byte ", syntax != nullptr ? syntax->byte : 1,
                   ". Each line needs one whole object.");
    }
    table_.add_row(number, std::exchange(cells_, {}));
  }

 private:
  static std::string text_of(const Json& value) {
    std::string text = value.is_string()                          ? value.get<std::string>()
                       : value.is_primitive() && !value.is_null() ? value.dump()
                                                                  : "";
    std::replace(text.begin(), text.end(), '\0', ' ');
    return std::string(trimmed(text));
  }

  void take(const std::string& name, const Json& value) {
    if (value.is_structured()) {
      for (const auto& item : value.items())
        take(value.is_array() ? name : name + (name.empty() ? "" : ".") + item.key().substr(0, 100), item.value());
      return;
    }
    const auto [place, fresh] = columns_.emplace(name, columns_.size());
    if (fresh) table_.header.push_back(name);
    cells_.resize(std::max(cells_.size(), place->second + 1));
    std::string& cell = cells_[place->second];
    cell.append(cell.empty() ? "" : "|").append(text_of(value));
  }

  Table& table_;
  std::map<std::string, size_t> columns_;
  Cells cells_;
};

}  // namespace

void read_json_lines(std::span<std::string> lines, Table& table) {
  table.format = "JSON Lines";
  RowReader reader(table);
  // The first line may lack a key, so the fullest of the leading ones decides the order of the columns.
  const auto fullest =
      std::max_element(lines.begin(), lines.begin() + std::min<int64_t>(std::ssize(lines), Table::most_titles),
                       [](const auto& a, const auto& b) { return count_keys(a) < count_keys(b); });
  if (count_keys(*fullest) > 0 && Json::accept(*fullest)) reader.read(*fullest, fullest - lines.begin() + 1);
  table.rows.clear();
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!trimmed(lines[i]).empty()) reader.read(std::exchange(lines[i], {}), static_cast<int64_t>(i) + 1);
  }
  for (const Table::Row& row : table.rows) table.width = std::max(table.width, row.cells.size());
}

}  // namespace spool::data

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

using Json = nlohmann::json;

/// Takes the parser's events, so that the columns keep the order of the file's keys.
class RowReader : public Json::json_sax_t {
 public:
  explicit RowReader(Table& table) : table_(table) {}

  void read(const std::string& line, int64_t number) {
    line_ = number;
    detail::require_parsable(table_.path, detail::text("line ", number).c_str(), line);
    Json::sax_parse(line, this);
    table_.add_row(number, std::exchange(cells_, {}));
  }

  bool null() override { return take(""); }
  bool boolean(bool value) override { return take(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return take(std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return take(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& digits) override { return take(digits); }
  bool string(std::string& value) override {
    std::replace(value.begin(), value.end(), '\0', ' ');
    return take(value);
  }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return open(""); }
  bool start_array(size_t /*size*/) override { return open(std::nullopt); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& name) override {
    keys_.back() = name.substr(0, longest_key);
    return true;
  }
  bool parse_error(size_t byte, const std::string& /*token*/, const Json::exception& /*error*/) override {
    detail::fail(table_.path, "line ", line_, " is not JSON at byte ", byte, ". Each line needs one whole object.");
  }

 private:
  static constexpr size_t longest_key = 100;

  bool open(std::optional<std::string> key) {
    keys_.push_back(std::move(key));
    return true;
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  bool take(std::string_view value) {
    if (keys_.empty() || (keys_.size() == 1 && !keys_[0])) {
      cells_.emplace_back(trimmed(value));
      return true;
    }
    std::string name;
    for (const std::optional<std::string>& key : keys_) {
      if (key) name += (name.empty() ? "" : ".") + *key;
    }
    if (!keys_[0]) return true;
    const auto [place, fresh] = columns_.emplace(name, columns_.size());
    if (fresh) table_.header.push_back(name);
    cells_.resize(std::max(cells_.size(), place->second + 1));
    std::string& cell = cells_[place->second];
    cell.append(cell.empty() ? "" : "|").append(trimmed(value));
    return true;
  }

  Table& table_;
  int64_t line_ = 0;
  std::vector<std::optional<std::string>> keys_;  // from the outermost; none for an array
  std::map<std::string, size_t> columns_;
  Cells cells_;
};

int64_t count_keys(const std::string& line) {
  int64_t count = 0;
  for (size_t at = 0; (at = line.find("\":", at)) != std::string::npos; ++at) ++count;
  return count;
}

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

// Lists of class names: one name a line, or each with its number, as in "0:background", "1 cat" and "cat,1".
#include <algorithm>
#include <map>
#include <set>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {
namespace {

constexpr int64_t highest_label = 1'000'000;
constexpr size_t most_titles = 5;

/// Without the empty cells and the quotes that a spreadsheet or Python puts around a name.
std::string bare(std::string_view text) {
  text = trimmed(text.substr(0, text.find_last_not_of(" \t,;") + 1));
  if (text.size() < 2 || text.front() != text.back() || (text[0] != '"' && text[0] != '\'')) return std::string(text);
  std::string name;
  for (size_t at = 1; at + 1 < text.size(); ++at) {
    if (text[at] == '"' && text[0] == '"' && text[++at] != '"') return std::string(text);  // it is several cells
    name += text[at];
  }
  return std::string(trimmed(name));
}

bool is_heading(const std::string& line) {
  std::string words = lowercase(line);
  std::replace_if(
      words.begin(), words.end(), [](char letter) { return is_among(std::string{letter}, " _ , ; : \" "); }, ' ');
  const std::vector<std::string> parts = split_words(words, false);
  return !parts.empty() && std::all_of(parts.begin(), parts.end(), [](const std::string& word) {
    return is_among(word, " class classes label labels name names category categories id index number classname ");
  });
}

struct Numbered {
  int64_t label;
  std::string name;
  bool by_space;  // "10 km" may be a name as a whole
};

std::optional<Numbered> number_first(std::string_view line) {
  const size_t end = line.find_first_of(":=,;\t ");
  if (end == std::string_view::npos) return std::nullopt;
  const std::string number = bare(line.substr(line.starts_with('{') ? 1 : 0, end - (line.starts_with('{') ? 1 : 0)));
  const size_t start = line.find_first_not_of(":=,;\t ", end);
  if (!is_count(number) || start == std::string_view::npos) return std::nullopt;
  const std::string_view name = line.substr(start, line.ends_with("'}") ? line.size() - start - 1 : line.size());
  return Numbered{std::stoll(number), bare(name), trimmed(line.substr(end, start - end)).empty() && line[end] == ' '};
}

std::optional<Numbered> number_last(std::string_view line) {
  const size_t end = line.find_last_of(":=,;\t");
  const std::string number = end == std::string_view::npos ? "" : bare(line.substr(end + 1));
  if (!is_count(number)) return std::nullopt;
  return Numbered{std::stoll(number), bare(line.substr(0, end)), false};
}

/// The names by their numbers, if all lines but a few titles have one in this place.
std::map<int64_t, std::string> by_number(const std::string& path, const std::vector<std::string>& lines,
                                         std::optional<Numbered> (*parse)(std::string_view)) {
  std::map<int64_t, std::string> names;
  std::set<std::string> different;
  std::optional<int64_t> twice;
  bool by_space = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::optional<Numbered> line = parse(lines[i]);
    if (!line && (!names.empty() || i >= most_titles)) return {};
    if (!line) continue;
    by_space = by_space || line->by_space;
    different.insert(line->name);
    if (!names.emplace(line->label, line->name).second) twice = line->label;
  }
  if (names.size() < 2 || 2 * names.size() < lines.size()) return {};
  const int64_t first = names.begin()->first, last = names.rbegin()->first;
  if (by_space && (twice || first > 1 || last - first + 1 != std::ssize(names) || 2 * different.size() <= names.size()))
    return {};
  detail::require(!twice, path, "the number ", twice.value_or(0), " has two names. Remove one.");
  detail::require(last <= highest_label, path, "it has the number ", last, ", but labels are from 0 to 1,000,000.");
  return names;
}

}  // namespace

std::vector<std::string> ClassNames::expecting(int64_t count) const {
  std::vector<std::string> all = std::ssize(titles) + std::ssize(names) == count ? titles : std::vector<std::string>();
  all.insert(all.end(), names.begin(), names.end());
  return all;
}

bool ClassNames::begins_with_placeholder() const {
  return !names.empty() && is_among(lowercase(names[0]), " background __background__ _background_ dummy unused ??? ");
}

ClassNames read_class_names(const std::string& path, const std::string& encoding) {
  std::vector<std::string> lines;
  for (const std::string& line : read_lines(path, encoding)) {
    if (std::string name = bare(line); !name.empty()) lines.push_back(detail::compose(name));
  }
  const auto top = lines.begin() + static_cast<int64_t>(std::min(lines.size(), most_titles));
  const auto header = std::find_if(lines.begin(), top, is_heading);
  const auto titles_end = header != top ? header + 1 : std::find_if(lines.begin(), top, [](const std::string& line) {
    return !line.starts_with("# ") && !line.ends_with(':');
  });
  ClassNames list{.titles = {lines.begin(), titles_end}};
  lines.erase(lines.begin(), titles_end);
  std::map<int64_t, std::string> numbered = by_number(path, lines, number_first);
  if (numbered.empty()) numbered = by_number(path, lines, number_last);
  if (numbered.empty()) {
    list.names = std::move(lines);
    return list;
  }
  list.titles.clear();
  list.first_label = std::min<int64_t>(numbered.begin()->first, 1);
  for (int64_t label = *list.first_label; label <= numbered.rbegin()->first; ++label)
    list.names.push_back(numbered.contains(label) ? numbered[label] : std::to_string(label));
  return list;
}

}  // namespace spool::data

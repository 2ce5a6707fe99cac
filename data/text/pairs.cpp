// What text.hpp does with pairs of sentences: columns, and the alignment of files.
#include <algorithm>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>

namespace spool::data {

using detail::require;

namespace {

/// Whether a normalised cell could head a column of sentences.
bool names_a_language(std::string cell) {
  static constexpr std::string_view names =
      " source target src tgt trg input output text texts translation translations sentence sentences words original"
      " english german french spanish italian portuguese dutch russian korean japanese chinese arabic turkish polish"
      " czech swedish danish finnish norwegian greek hebrew hindi thai vietnamese indonesian ukrainian romanian"
      " hungarian persian deutsch englisch français anglais español inglés italiano português русский"
      " 영어 한국어 원문 번역문 日本語 英語 中文 英文"
      " en de fr es it pt nl ru ko kr ja zh ar tr pl cs sv fi uk ro hu vi"
      " eng deu ger fra fre spa ita por nld rus kor jpn zho cmn ara tur pol ";
  std::replace_if(
      cell.begin(), cell.end(), [](char letter) { return letter == '_' || letter == '/'; }, ' ');
  const std::vector<std::string> words = split_words(cell, false);
  return !words.empty() && std::all_of(words.begin(), words.end(), [](const std::string& word) {
    return names.find(" " + word + " ") != std::string_view::npos;
  });
}

bool is_quoted(const std::string& cell) { return cell.size() >= 2 && cell.front() == '"' && cell.back() == '"'; }

/// A spreadsheet quotes every cell, or those that hold quotes, and doubles those. A sentence that is simply in quotes
/// has none doubled.
std::string unquote(const std::string& cell, bool all_quoted) {
  if (!is_quoted(cell)) return cell;
  std::string inside;
  for (size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"' && (at + 2 >= cell.size() || cell[++at] != '"')) return cell;
    inside += cell[at];
  }
  return all_quoted || inside.size() + 2 < cell.size() ? inside : cell;
}

struct Row {
  std::string source, target;
  bool has_more;  // columns
};

std::vector<Row> read_rows(const std::string& path) {
  std::vector<std::string> lines = read_lines(path);
  if (lines.size() == 1 && lines[0].find('\r') != std::string::npos)
    lines = split_lines(lines[0], path);  // CR, and a last LF
  std::vector<Row> rows;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string& line = lines[i];
    const size_t tab = line.find('\t'), next = line.find('\t', tab + 1);
    if (tab != std::string::npos) {
      rows.push_back({line.substr(0, tab), line.substr(tab + 1, next - tab - 1), next != std::string::npos});
    } else {
      require(normalize_text(line).empty(), path, "line ", i + 1,
              " has no tab. Each line needs a sentence, a tab and its translation; or give two aligned files.");
    }
  }
  std::erase_if(rows, [](const Row& row) { return row.source.empty() && row.target.empty() && !row.has_more; });
  return rows;
}

void add_pair(SentencePairs& pairs, std::string_view raw_source, std::string_view raw_target) {
  std::string source = normalize_text(raw_source), target = normalize_text(raw_target);
  const bool first = pairs.sources.empty() && pairs.dropped == 0 && pairs.header.empty();
  if (source.empty() || target.empty()) {
    pairs.dropped += source != target ? 1 : 0;
  } else if (first && names_a_language(source) && names_a_language(target)) {
    pairs.header = source + ", " + target;
  } else {
    pairs.sources.push_back(std::move(source));
    pairs.targets.push_back(std::move(target));
  }
}

}  // namespace

SentencePairs read_pairs(const std::string& path) {
  const std::vector<Row> rows = read_rows(path);
  const auto is_numbered = [](const Row& row) {
    return row.has_more && row.source.find_first_not_of("0123456789\"") == std::string::npos;
  };
  require(
      rows.size() < 2 || !std::all_of(rows.begin() + 1, rows.end(), is_numbered), path,
      "its first column holds only numbers, but the first two must be the sentences. Pick them, as with `cut -f 2,3`.");
  const bool all_quoted = std::all_of(rows.begin(), rows.end(), [](const Row& row) {
    return (row.source.empty() || is_quoted(row.source)) && (row.target.empty() || is_quoted(row.target));
  });
  SentencePairs pairs;
  for (const Row& row : rows) add_pair(pairs, unquote(row.source, all_quoted), unquote(row.target, all_quoted));
  require(!pairs.sources.empty(), path, "the file has no pair of sentences.");
  return pairs;
}

SentencePairs read_pairs(const std::string& source_path, const std::string& target_path) {
  const std::vector<std::string> sources = read_lines(source_path), targets = read_lines(target_path);
  const size_t count = std::min(sources.size(), targets.size());
  const auto& longer = sources.size() > count ? sources : targets;
  if (!std::all_of(longer.begin() + static_cast<int64_t>(count), longer.end(),
                   [](const std::string& line) { return normalize_text(line).empty(); })) {
    throw Error(detail::text(source_path, " has ", sources.size(), " lines and ", target_path, " has ", targets.size(),
                             ": the two files must align line by line."));
  }
  SentencePairs pairs;
  for (size_t line = 0; line < count; ++line) add_pair(pairs, sources[line], targets[line]);
  require(!pairs.sources.empty(), source_path, "this file and ", target_path, " have no pair of sentences.");
  return pairs;
}

}  // namespace spool::data

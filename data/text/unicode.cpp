// What text.hpp does with characters: encodings, normalisation and words, through utf8proc.
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <spool/core/error.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text.hpp>

namespace spool::data {

using detail::require;

namespace {

using Letters = std::vector<utf8proc_int32_t>;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

/// Stops at what is not UTF-8, or is NUL; `rest` is then not empty.
Letters decode(std::string_view& rest) {
  Letters letters;
  for (utf8proc_int32_t letter = 0; !rest.empty(); letters.push_back(letter)) {
    const auto size = utf8proc_iterate(bytes_of(rest), std::ssize(rest), &letter);
    if (size <= 0 || letter == 0) break;
    rest.remove_prefix(size);
  }
  return letters;
}

Letters letters_of(std::string_view text) {
  Letters letters = decode(text);
  require(text.empty(), "text", "it is not UTF-8 after ", letters.size(), " characters.");
  return letters;
}

void append(std::string& text, utf8proc_int32_t letter) {
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(letter, bytes));
}

/// Half a character becomes a byte that no UTF-8 has, so that its line is found later.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    return at + 1 >= bytes.size() ? 0xdc00
                                  : static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
                                        static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    const int first = unit(at);
    if (first >> 11 != 0x1b) {
      append(text, first);
    } else if (first >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      append(text, 0x10000 + ((first & 0x3ff) << 10) + (unit(at += 2) & 0x3ff));
    } else {
      text += '\xff';
    }
  }
  return text;
}

/// Without a byte-order mark, UTF-16 shows by the zero bytes of its spaces and line ends.
std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return from_utf16(bytes, bytes[0] == '\xfe');
  size_t zeros[2] = {};
  const size_t sample = std::min<size_t>(bytes.size(), 4096);
  for (size_t at = 0; at < sample; ++at) zeros[at % 2] += bytes[at] == 0 ? 1 : 0;
  const bool utf16 =
      bytes.size() % 2 == 0 && std::max(zeros[0], zeros[1]) > 4 * std::min(zeros[0], zeros[1]) + sample / 16 + 1;
  return utf16 ? from_utf16(bytes, zeros[0] > zeros[1]) : std::string(bytes);
}

bool is_in(utf8proc_int32_t letter, utf8proc_category_t first, utf8proc_category_t last) {
  return first <= utf8proc_category(letter) && utf8proc_category(letter) <= last;
}

bool is_space(utf8proc_int32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_CC); }
bool is_mark(utf8proc_int32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_PD, UTF8PROC_CATEGORY_PO); }
bool is_cased(utf8proc_int32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
/// The soft hyphen, zero-width space, marks of direction, word joiner and byte-order mark. Joiners that spell stay.
bool is_invisible(utf8proc_int32_t letter) {
  return letter == 0xad || letter == 0x200b || letter == 0x200e || letter == 0x200f || letter == 0x2060 ||
         letter == 0xfeff;
}

}  // namespace

std::vector<std::string> split_lines(std::string_view bytes, const std::string& name, int64_t first_line) {
  require(!bytes.starts_with("\x1f\x8b") && !bytes.starts_with("PK\x03\x04"), name,
          "this is an archive or a workbook. Unpack it, or save it as text.");
  const std::string text = to_utf8(bytes);
  std::string_view rest = text;
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  const char line_end = rest.find('\n') == std::string_view::npos ? '\r' : '\n';
  const int64_t count = std::count(rest.begin(), rest.end(), line_end) + 1;
  detail::require_room(name, std::ssize(rest) + count * int64_t{sizeof(std::string)});
  std::vector<std::string> lines;
  lines.reserve(count);
  while (!rest.empty()) {
    std::string_view line = rest.substr(0, rest.find(line_end));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    lines.emplace_back(line);
    require(line.size() <= 64 << 20, name, "line ", first_line + std::ssize(lines) - 1,
            " has over 64 MiB, which is the limit. Put each sentence on a line of its own.");
    decode(line);
    require(line.empty(), name, "line ", first_line + std::ssize(lines) - 1,
            " is not UTF-8, which is needed. Convert it, as with `iconv -f CP949 -t UTF-8` or `-f LATIN1`.");
  }
  return lines;
}

std::string normalize_text(std::string_view text) {
  const Letters letters = letters_of(text);
  std::string lower;
  for (size_t i = 0; i < letters.size(); ++i) {
    const utf8proc_int32_t letter = letters[i];
    if (is_space(letter)) {
      if (!lower.empty() && lower.back() != ' ') lower += ' ';
    } else if (letter == 0x3a3 && i > 0 && is_cased(letters[i - 1]) &&
               (i + 1 == letters.size() || !is_cased(letters[i + 1]))) {
      append(lower, 0x3c2);  // a capital sigma that ends a word
    } else if (!is_invisible(letter)) {
      append(lower, utf8proc_tolower(letter));
      if (letter == 0x130) append(lower, 0x307);  // a dotted capital I keeps its dot
    }
  }
  if (lower.ends_with(' ')) lower.pop_back();
  return detail::compose(lower);
}

std::vector<std::string> split_words(std::string_view normalized, bool split_punctuation) {
  const Letters letters = letters_of(normalized);
  std::vector<std::string> words;
  const auto add = [&](auto first, auto last) {
    std::string& word = words.emplace_back();
    for (; first != last; ++first) append(word, *first);
  };
  for (auto first = letters.begin(); (first = std::find_if_not(first, letters.end(), is_space)) != letters.end();) {
    const auto last = std::find_if(first, letters.end(), is_space);
    auto core_end = last;
    for (; split_punctuation && first != last && is_mark(*first); ++first) add(first, first + 1);
    while (split_punctuation && core_end != first && is_mark(core_end[-1])) --core_end;
    if (first != core_end) add(first, core_end);
    for (first = core_end; first != last; ++first) add(first, first + 1);
  }
  return words;
}

std::string join_words(const std::vector<std::string>& words, bool attach_punctuation) {
  std::string text;
  bool opened = true;  // no space before the next word
  bool quoting = false;
  for (const std::string& word : words) {
    const Letters letters = attach_punctuation ? letters_of(word) : Letters();
    const bool mark = letters.size() == 1 && is_mark(letters[0]) &&
                      utf8proc_category(letters[0]) != UTF8PROC_CATEGORY_PD && word != "&";
    if (mark && word == "\"") quoting = !quoting;
    const bool opens = mark && (utf8proc_category(letters[0]) == UTF8PROC_CATEGORY_PS ||
                                utf8proc_category(letters[0]) == UTF8PROC_CATEGORY_PI || word == "¿" || word == "¡" ||
                                (word == "\"" && quoting));
    text += (opened || (mark && !opens) ? "" : " ") + word;
    opened = opens;
  }
  return text;
}

}  // namespace spool::data

// Sorting a run of combining marks takes the square of its length. No language has runs like those that are cut here.
std::string spool::detail::compose(const std::string& text) {
  constexpr int longest_run = 256;
  std::string composed;
  for (std::string_view rest = text; !rest.empty();) {
    size_t length = rest.size() <= longest_run ? rest.size() : 0;
    for (int run = 0; length < rest.size() && run < longest_run;) {
      utf8proc_int32_t letter = 0;
      const auto size =
          utf8proc_iterate(data::bytes_of(rest) + length, static_cast<int64_t>(rest.size() - length), &letter);
      if (size <= 0) return text;
      run = data::is_in(letter, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ? run + 1 : 0;
      length += size;
    }
    const std::string part(rest.substr(0, length));
    const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(utf8proc_NFC(data::bytes_of(part)), std::free);
    if (!result) return text;
    composed += reinterpret_cast<const char*>(result.get());
    rest.remove_prefix(length);
  }
  return composed;
}

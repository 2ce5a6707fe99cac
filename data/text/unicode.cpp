// What text.hpp does with characters: normalisation and words, through utf8proc.
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <spool/core/error.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {

using detail::require;

namespace {

using Letters = std::u32string;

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

void append(std::string& text, char32_t letter) {
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(static_cast<int32_t>(letter), bytes));
}

utf8proc_category_t category(char32_t letter) { return utf8proc_category(static_cast<int32_t>(letter)); }
bool is_in(char32_t letter, utf8proc_category_t first, utf8proc_category_t last) {
  return first <= category(letter) && category(letter) <= last;
}

bool is_space(char32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_CC); }
bool is_mark(char32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_PD, UTF8PROC_CATEGORY_PO); }
bool is_cased(char32_t letter) { return is_in(letter, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
/// The soft hyphen, zero-width space, marks of direction, word joiner and byte-order mark. Joiners that spell stay.
bool is_invisible(char32_t letter) {
  return letter == 0xad || letter == 0x200b || letter == 0x200e || letter == 0x200f || letter == 0x2060 ||
         letter == 0xfeff;
}

/// A word of Chinese or Japanese has about two characters, and one of Thai, Lao, Burmese, Khmer or Tibetan about four.
double share_of_unspaced_word(char32_t letter) {
  const auto within = [&](char32_t first, char32_t last) { return first <= letter && letter <= last; };
  if (within(0x3040, 0x30ff) || within(0x3400, 0x9fff) || within(0xf900, 0xfaff) || within(0x20000, 0x3ffff))
    return 0.5;
  return within(0xe00, 0x109f) || within(0x1780, 0x17ff) ? 0.25 : 0;
}

Letters lowered(const Letters& letters) {
  Letters lower;
  lower.reserve(letters.size());
  for (size_t i = 0; i < letters.size(); ++i) {
    const bool last_sigma = letters[i] == 0x3a3 && i > 0 && is_cased(letters[i - 1]) &&
                            (i + 1 == letters.size() || !is_cased(letters[i + 1]));
    lower.push_back(last_sigma ? 0x3c2 : utf8proc_tolower(static_cast<int32_t>(letters[i])));
    if (letters[i] == 0x130) lower.push_back(0x307);  // a dotted capital I keeps its dot
  }
  return lower;
}

/// Composed, and without invisible characters.
std::string with_plain_spaces(const Letters& letters) {
  std::string text;
  for (const char32_t letter : letters) {
    if (is_space(letter)) {
      if (!text.empty() && text.back() != ' ') text += ' ';
    } else if (!is_invisible(letter)) {
      append(text, letter);
    }
  }
  if (text.ends_with(' ')) text.pop_back();
  return detail::compose(text);
}

}  // namespace

Letters code_points(std::string_view text) {
  Letters letters = decode(text);
  require(text.empty(), "text", "it is not UTF-8 after ", letters.size(), " characters.");
  return letters;
}

bool is_utf8(std::string_view text) {
  decode(text);
  return text.empty();
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = SIZE_MAX; text.size() < before;) {
    before = text.size();
    for (const std::string_view blank : {" ", "\t", "\r", "\u00a0", "\ufeff"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string on_one_line(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char byte) { return byte == '\t' || byte == '\r' || byte == '\n' || byte == 0; },
      ' ');
  return text;
}

bool is_among(std::string_view word, std::string_view words) {
  return word.size() < words.size() && word.find(' ') == std::string_view::npos &&
         words.find(" " + std::string(word) + " ") != std::string_view::npos;
}

bool is_count(std::string_view text) {
  return !text.empty() && text.size() <= 9 && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::vector<std::string> split_characters(std::string_view normalized) {
  std::string spaced;
  for (const char32_t letter : code_points(normalized)) {
    const bool alone = share_of_unspaced_word(letter) > 0 || (letter >= 0x80 && is_mark(letter));
    if (alone) spaced += ' ';
    append(spaced, letter);
    if (alone) spaced += ' ';
  }
  return split_words(spaced, true);
}

double unspaced_words(std::string_view normalized) {
  double words = 0;
  for (const char32_t letter : code_points(normalized)) words += share_of_unspaced_word(letter);
  return words;
}

bool is_blank(std::string_view text) {
  const Letters letters = decode(text);
  return text.empty() &&
         std::all_of(letters.begin(), letters.end(), [](auto one) { return is_space(one) || is_invisible(one); });
}

std::string normalize_text(std::string_view text) { return with_plain_spaces(lowered(code_points(text))); }
std::string normalize_cased(std::string_view text) { return with_plain_spaces(code_points(text)); }

std::vector<std::string> split_words(std::string_view normalized, bool split_punctuation) {
  const Letters letters = code_points(normalized);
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
    const Letters letters = attach_punctuation ? code_points(word) : Letters();
    const bool mark =
        letters.size() == 1 && is_mark(letters[0]) && category(letters[0]) != UTF8PROC_CATEGORY_PD && word != "&";
    if (mark && word == "\"") quoting = !quoting;
    const bool opens =
        mark && (category(letters[0]) == UTF8PROC_CATEGORY_PS || category(letters[0]) == UTF8PROC_CATEGORY_PI ||
                 word == "¿" || word == "¡" || (word == "\"" && quoting));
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

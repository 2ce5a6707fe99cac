// Private: what the readers of text ask about bytes and characters.
#pragma once

#include <spool/core/wording.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace spool::data {

using wording::first_few;
using wording::lowercase;
using wording::option;

/// Through iconv, from `encoding`; or without one, from UTF-16 if the bytes are that. `name` and `first_line` are for
/// the error.
std::string to_utf8(std::string_view bytes, const std::string& encoding, const std::string& name, int64_t first_line);
/// NUL counts as no character.
bool is_utf8(std::string_view text);

/// Without the spaces, tabs, no-break spaces and byte-order marks at its ends.
std::string_view trimmed(std::string_view text);
/// Whether `normalize_text` would leave nothing.
bool is_blank(std::string_view text);
/// With a space for each tab, CR, LF or NUL.
std::string on_one_line(std::string text);
/// Whether a list of words, with a space between and around them, has this one.
bool is_among(std::string_view word, std::string_view words);
/// Whether all of it is digits, and at most 9 of them.
bool is_count(std::string_view text);

std::u32string code_points(std::string_view text);

/// Chinese, Japanese, Thai and their like have no spaces between words. This is each character of such a script, each
/// mark of punctuation, and each word of another script.
std::vector<std::string> split_characters(std::string_view normalized);
/// About how many words of such scripts the text has.
double unspaced_words(std::string_view normalized);

}  // namespace spool::data

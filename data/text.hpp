// Text files as people save them, to normalised sentences and pairs of them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::data {

/// The lines of UTF-8 or UTF-16 text, as UTF-8, without a byte-order mark or line ends. Only LF ends a line, unless
/// the text has none: then CR does. Another encoding is an error that names `name` and the line.
std::vector<std::string> split_lines(std::string_view bytes, const std::string& name, int64_t first_line = 1);
/// The same for a file or a pipe; "-" is standard input. It may have 4 GiB, and a line 64 MiB.
std::vector<std::string> read_lines(const std::string& path);
/// The same, but a pipe's lines are handed to `take` as they arrive, so it may be endless.
void stream_lines(const std::string& path, const std::function<void(const std::vector<std::string>&)>& take);

/// Lowercase NFC, with single spaces for all white space and control characters, and without invisible ones such as
/// soft hyphens.
std::string normalize_text(std::string_view text);

/// The words between spaces. With `split_punctuation`, each mark at a word's start or end is a word of its own.
std::vector<std::string> split_words(std::string_view normalized, bool split_punctuation);
/// The reverse. With `attach_punctuation`, marks go back to the words that they close or open.
std::string join_words(const std::vector<std::string>& words, bool attach_punctuation);

/// Normalised sentences; sources[i] translates to targets[i].
struct SentencePairs {
  std::vector<std::string> sources, targets;
  int64_t dropped = 0;  // pairs with one side empty
  std::string header;   // the first row, if it named two languages and was left out
};

/// A source, a tab and a target on each line. Blank lines and further columns are ignored.
SentencePairs read_pairs(const std::string& path);
/// Two files that align line by line.
SentencePairs read_pairs(const std::string& source_path, const std::string& target_path);

}  // namespace spool::data

namespace spool::detail {
/// NFC. What is not UTF-8 stays as it is.
std::string compose(const std::string& text);
}  // namespace spool::detail

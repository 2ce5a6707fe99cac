// Reads text files as lines, or as pairs of sentences.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::data {

/// The lines of UTF-8 or UTF-16 text, as UTF-8, without a byte-order mark or line ends. Only LF ends a line, unless
/// the text has none: then CR does. Another encoding is an error that names `name` and the line.
std::vector<std::string> split_lines(std::string_view bytes, const std::string& name, int64_t first_line = 1);
/// The same for a file or a pipe; "-" is standard input. It may be gzipped, and may have 4 GiB, and a line 64 MiB.
/// `encoding` is iconv's name for another one, such as "CP1252".
std::vector<std::string> read_lines(const std::string& path, const std::string& encoding = "");
/// The same, but a pipe's lines are handed to `take` as they arrive, so it may be endless.
void stream_lines(const std::string& path, const std::function<void(const std::vector<std::string>&)>& take,
                  const std::string& encoding = "");

/// Lowercase NFC, with single spaces for all white space and control characters, and without invisible ones such as
/// soft hyphens.
std::string normalize_text(std::string_view text);
/// The same, but letters keep their case.
std::string normalize_cased(std::string_view text);

/// The words between spaces. With `split_punctuation`, each mark at a word's start or end is a word of its own.
std::vector<std::string> split_words(std::string_view normalized, bool split_punctuation);
/// The reverse. With `attach_punctuation`, marks go back to the words that they close or open.
std::string join_words(const std::vector<std::string>& words, bool attach_punctuation);

/// sources[i] translates to targets[i]. They are as they were written, but without the spaces at their ends, and with
/// spaces for tabs and line breaks.
struct SentencePairs {
  std::vector<std::string> sources, targets;
  int64_t dropped = 0;  // pairs with one side empty
  std::string header;   // the names of the two columns, if a row had them and was left out
};

struct TableOptions {
  /// Two, each by its name or by its number from 1. By default, the table's content decides.
  std::vector<std::string> columns = {};
  std::string encoding = {};
};

/// A table's pairs, and how they were found.
struct PairTable {
  SentencePairs pairs = {};
  std::string format;                     // such as "CSV"
  std::vector<std::string> columns = {};  // their names, or "" without a header
  int64_t source, target;                 // among those, from 0
  std::vector<std::string> notes = {};    // for the user: what was passed over, and what was in doubt
};
/// From TSV, CSV or JSON Lines. The header, titles, blank lines and other columns are left out. Text that still has
/// markup, such as SGML or the "@@" of byte-pair encoding, is an error.
PairTable read_pair_table(const std::string& path, const TableOptions& options = {});
/// The same from two aligned files.
PairTable read_pair_files(const std::string& source_path, const std::string& target_path,
                          const TableOptions& options = {});

/// A file of class names: one a line, perhaps each with its number, as in "0:background", "1 cat" or "cat,1".
struct ClassNames {
  std::vector<std::string> names = {};
  std::optional<int64_t> first_label = {};  // of names[0], if the lines have numbers: 0 or 1
  std::vector<std::string> titles = {};     // lines above the names that look like a header, such as "label"

  /// The names; and before them the titles, if only so there are `count`.
  std::vector<std::string> expecting(int64_t count) const;
  /// Whether the first name is one that stands for no class, such as "background".
  bool begins_with_placeholder() const;
};
ClassNames read_class_names(const std::string& path, const std::string& encoding = "");

}  // namespace spool::data

namespace spool::detail {
/// NFC. What is not UTF-8 stays as it is.
std::string compose(const std::string& text);
}  // namespace spool::detail

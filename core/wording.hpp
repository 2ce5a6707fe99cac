// Pieces of the messages that the library and the program write for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool::wording {

/// Names an option in an error or a note, with a value if the message advises one. The library writes "`val_data` =
/// none". A program whose users set options in another way passes its own spelling to `spell_options`.
std::string option(std::string_view name, const std::string& value = "");
/// Call this before other threads start.
void spell_options(std::string (*spelling)(std::string_view name, const std::string& value));

/// 1234567 -> "1,234,567".
std::string with_commas(int64_t number);
/// "a, b, ...", safe for a terminal.
std::string first_few(const std::vector<std::string>& names, int64_t count = 5);
/// Only ASCII's letters change.
std::string lowercase(std::string text);

}  // namespace spool::wording

// The kinds of value that flags take.
#pragma once

#include <CLI/CLI.hpp>
#include <spool/apps/cli/settings.hpp>

namespace spool::app {

/// Unlike CLI::Range, this refuses NaN, and keeps long numbers out of the help.
CLI::Validator within(double low, double high);
/// Whole numbers are decimal, where CLI11 would read 010 as octal. They may be written as 2e4 or 64.0.
CLI::Validator whole(int64_t low, int64_t high);
/// "12GiB", "1.5GB" or "auto". A bare number is refused: it would rarely be meant as bytes.
int64_t budget_bytes(const std::string& word);
/// "11h45m" or "90s", or as Slurm writes it: "11:45:00" or "1-12:00:00".
double duration_seconds(const char* flag, const std::string& word);
/// "" for "node1" or "node1:8".
std::string problem_with_host(const std::string& word);

/// These take a word in any letter case, and leave it as it is spelt in `words`. The first refuses all others. The last
/// leaves the name of a file that exists.
CLI::Validator one_of(const Words& words);
CLI::Validator in_case_of(const Words& words);
CLI::Validator keyword_or_path(const Words& words);

data::Colour colour_named(const std::string& word);
/// A number, or "all"; or from a config file "true" or "false".
int64_t count_of_mistakes(const std::string& word);

}  // namespace spool::app

// What the program prints: results on standard output, and notes on standard error.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/apps/cli/settings.hpp>
#include <spool/training/progress.hpp>

namespace spool::app {

using Json = nlohmann::ordered_json;
using training::Progress;
using training::Stopwatch;

/// Prints `object` on one line with --json, else `text`. Like notes, it is off on every worker but the first.
void print_result(const OutputSettings& output, const Json& object, const std::string& text);
/// A line on standard error.
void note(const std::string& line);
void note_all(const Words& lines);
/// The library's messages name its options, as in `clip_norm`. This names the flags instead.
std::string with_flags(const std::string& message);

/// Whether this processor multiplies bfloat16 itself. On any other, bf16 saves memory but little time.
bool cpu_gains_from_bf16();
/// "2 threads (avx2)" or "cuda:0 (NVIDIA H100, bf16)".
std::string machine_text(Device device, int workers);
/// Such as "AMD EPYC 7763".
std::string processor_name();
/// Adds the device and the peaks of memory to a result, and returns "peak memory 120 MiB".
std::string add_machine(Device device, Json& result);
/// Adds "samples", "loss" and the others, each after `prefix`.
void add_scores(const training::Scores& scores, const std::string& prefix, Json& result);

/// Rows of equal length in aligned columns. The first `left` columns are set to the left, and the others to the right.
std::string table_text(const std::vector<Words>& rows, size_t left);
/// 1234567 -> "1,234,567".
std::string with_commas(int64_t number);
/// "a, b, ...", for a terminal.
std::string first_few(const Words& names, int64_t count);
std::string small_letters(std::string text);
bool names_onnx_file(const std::string& path);
double median(std::vector<double> values);

}  // namespace spool::app

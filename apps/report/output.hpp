// What the program prints: results on standard output, and notes on standard error.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/core/device.hpp>
#include <spool/core/wording.hpp>
#include <spool/training/progress.hpp>

namespace spool::app {

using Json = nlohmann::ordered_json;
using training::Progress;
using training::Stopwatch;
using wording::with_commas;
using Words = std::vector<std::string>;

/// Prints `object` on one line if `json`, else `text`. Like notes, it is off on every worker but the first.
void print_result(bool json, const Json& object, const std::string& text);
/// A line on standard error.
void note(const std::string& line);
/// The same from whichever worker alone knows it.
void note_from_any_worker(const std::string& line);

/// Whether this processor multiplies bfloat16 itself. On any other, bf16 saves memory but little time.
bool cpu_gains_from_bf16();
/// "2 threads (avx2)" or "cuda:0 (NVIDIA H100, bf16)".
std::string machine_text(Device device, int workers);
/// Such as "AMD EPYC 7763".
std::string processor_name();
/// Adds the device and the peaks of memory to a result, and returns "peak memory 120 MiB".
std::string add_machine(Device device, Json& result);
/// Rows of equal length in aligned columns. The first `left` columns are set to the left, and the others to the right.
std::string table_text(const std::vector<Words>& rows, size_t left);
double median(std::vector<double> values);

}  // namespace spool::app

#include <spool/apps/report/output.hpp>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <cerrno>
#include <fstream>
#include <spool/core/error.hpp>
#include <spool/core/precision.hpp>
#include <system_error>

namespace spool::app {

void print_result(bool json, const Json& object, const std::string& text) {
  if (Progress::is_silent()) return;
  Progress::erase();
  const std::string line =
      printable(json ? object.dump(-1, ' ', false, Json::error_handler_t::replace) : text, "\n\t") + "\n";
  if (std::fwrite(line.data(), line.size(), 1, stdout) != 1 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

void note(const std::string& line) { Progress::note(line); }

void note_from_any_worker(const std::string& line) {
  const bool silent = Progress::is_silent();
  Progress::set_silent(false);
  note(line);
  Progress::set_silent(silent);
}

bool cpu_gains_from_bf16() {
  return instruction_set().starts_with("avx512_bf16") || instruction_set().starts_with("amx");
}

std::string machine_text(Device device, int workers) {
  const std::string several = workers > 1 ? fmt::format("{} workers, the first with ", workers) : "";
  if (device == Device::cpu()) {
    return fmt::format("{}{} thread{} ({}{})", several, thread_count(), thread_count() > 1 ? "s" : "",
                       instruction_set(),
                       current_precision() == Precision::fp32 ? "" : ", " + to_string(current_precision()));
  }
  return fmt::format("{}{} ({}, {})", several, to_string(device), find_gpus().devices.at(device.index()).name,
                     to_string(current_precision()));
}

std::string processor_name() {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  }
  return "unknown";
}

std::string add_machine(Device device, Json& result) {
  const int64_t resident = mebibytes(peak_resident_memory()), tensors = mebibytes(memory_use(device).peak_bytes);
  result.update({{"device", to_string(device)},
                 {"precision", to_string(current_precision())},
                 {"peak_rss_mib", resident},
                 {"peak_tensor_mib", tensors}});
  return fmt::format("peak memory {} MiB{}", with_commas(resident),
                     device == Device::cpu() ? "" : fmt::format(", and {} MiB on the GPU", with_commas(tensors)));
}

std::string table_text(const std::vector<Words>& rows, size_t left) {
  const auto width_of = [](const std::string& cell) {  // in a terminal's columns, as fmt counts them
    return 2 * cell.size() - (fmt::formatted_size("{:{}}", cell, 2 * cell.size()) - cell.size());
  };
  Words lines(rows.size());
  for (size_t column = 0; column < rows.at(0).size(); ++column) {
    size_t width = 0;
    for (const Words& row : rows) width = std::max(width, width_of(printable(row[column])));
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string cell = printable(rows[i][column]), padding(width - width_of(cell), ' ');
      lines[i] +=
          fmt::format("{}{}{}", column > 0 ? "  " : "", column < left ? cell : padding, column < left ? padding : cell);
    }
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace spool::app

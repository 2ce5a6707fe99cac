#include <spool/tasks/seen.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/text.hpp>
#include <spool/training/run_folder.hpp>

namespace spool::tasks {
namespace {

constexpr const char* seen_heading =
    "# spool samples 1: a digest of each sample that was trained (t) or validated (v) on";

}  // namespace

std::string Seen::text() const {
  std::string lines = seen_heading + std::string("\n");
  for (const auto& [role, contents] : {std::pair('t', &trained), {'v', &validated}}) {
    std::vector<uint64_t> sorted(contents->begin(), contents->end());
    std::sort(sorted.begin(), sorted.end());
    for (const uint64_t content : sorted) lines += fmt::format("{} {:016x}\n", role, content);
  }
  return lines;
}

std::string Provenance::text() const {
  nlohmann::ordered_json record{{"samples", samples}, {"witnesses", nlohmann::ordered_json::array()}};
  for (const uint64_t content : witnesses) record["witnesses"].push_back(fmt::format("{:016x}", content));
  if (val_split) record.update({{"val_split", *val_split}, {"seed", seed}, {"stratify", stratify}});
  if (holds_out) record["holds_out"] = true;
  return record.dump();
}

std::optional<Provenance> provenance_of(const ModelFile& file) {
  constexpr size_t longest = 4096;
  if (!file.metadata.contains(Provenance::key)) return std::nullopt;
  try {
    const auto record = nlohmann::json::parse(file.metadata.at(Provenance::key).substr(0, longest));
    Provenance found{record.at("samples"),
                     {},
                     record.value("seed", uint64_t{0}),
                     record.value("stratify", false),
                     record.value("holds_out", false)};
    if (record.contains("val_split")) found.val_split = record["val_split"].get<double>();
    for (size_t i = 0; record.at("witnesses").is_array() && i < record["witnesses"].size(); ++i)
      found.witnesses.push_back(std::stoull(record["witnesses"][i].get<std::string>(), nullptr, 16));
    for (const auto& entry : record["witnesses"].items()) {
      if (record["witnesses"].is_object())
        found.first_witnesses[std::stoull(entry.key(), nullptr, 16)] =
            std::stoull(entry.value().get<std::string>(), nullptr, 16);
    }
    return found;
  } catch (const std::exception&) {
    detail::fail(file.path, "what it says of its training data is damaged. Copy the file again.");
  }
}

std::optional<Seen> seen_by(const ModelFile& file) {
  const std::optional<Provenance> record = provenance_of(file);
  const std::string path = file.path.substr(0, file.path.rfind('/') + 1) + training::RunFolder::samples;
  if (!record || record->witnesses.empty() || path.starts_with("http") || !(file_system(path).size(path) > 0))
    return std::nullopt;
  if (!file_system(path).read(path, 0, 100).starts_with(seen_heading)) return std::nullopt;
  Seen seen;
  for (const std::string& line : data::read_lines(path)) {
    if (line.size() == 18)
      (line[0] == 't' ? seen.trained : seen.validated).insert(std::strtoull(&line[2], nullptr, 16));
  }
  const auto is_listed = [&](uint64_t content) { return seen.trained.contains(content); };
  if (!std::all_of(record->witnesses.begin(), record->witnesses.end(), is_listed)) return std::nullopt;
  return seen;
}

}  // namespace spool::tasks

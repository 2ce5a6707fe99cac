#include <spool/training/observers/metrics.hpp>

#include <spool/core/io/file_system.hpp>
#include <sstream>
#include <utility>

namespace spool::detail {

using training::RunFolder;

namespace {

bool is_record(const Json& line) {
  return line.is_object() && line.contains("step") && line["step"].is_number_unsigned() && line.contains("time") &&
         std::all_of(line.begin(), line.end(), [](const Json& value) { return value.is_number(); });
}

}  // namespace

Metrics::Metrics(const RunFolder& folder, int64_t kept) : folder_(folder), events_(folder.path()) {
  std::istringstream lines(kept > 0 ? folder.read(RunFolder::metrics) : "");
  const auto flat = [](int depth, Json::parse_event_t, const Json&) { return depth <= 1; };
  for (std::string line; kept-- > 0 && std::getline(lines, line);) {
    if (Json record = Json::parse(line, flat, false); is_record(record)) remember(std::move(record));
  }
  folder.write(RunFolder::metrics, std::exchange(unwritten_, ""));
  events_.flush();
}

void Metrics::add(int64_t step, const Json& figures) {
  Json record{{"step", step}, {"time", std::round(1000 * data::EventFile::now()) / 1000}};
  for (const auto& [name, value] : figures.items()) {
    if (value.is_number() && std::isfinite(value.get<double>())) record[name] = value;
  }
  remember(std::move(record));
  if (is_local(folder_.path()) || since_flush_.seconds() >= 60) flush();  // a bucket takes each file whole again
}

void Metrics::write() {
  flush();
  folder_.write(RunFolder::curves, draw_curves(records_));
}

void Metrics::remember(Json record) {
  unwritten_ += record.dump() + "\n";
  for (const auto& [name, value] : record.items()) {
    if (name != "step" && name != "time") events_.add(name, record["step"], value, record["time"]);
  }
  records_.push_back(std::move(record));
}

void Metrics::flush() {
  folder_.require_ours();
  if (!unwritten_.empty()) file_system(folder_.path()).append(folder_ / RunFolder::metrics, unwritten_);
  unwritten_.clear();
  events_.flush();
  since_flush_ = {};
}

}  // namespace spool::detail

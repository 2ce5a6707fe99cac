#include <spool/training/observers/metrics.hpp>

#include <spool/core/io/file_system.hpp>
#include <sstream>
#include <utility>

namespace spool::detail {

using training::RunFolder;

namespace {

constexpr size_t longest_record = 1 << 16;  // reading one takes the square of its keys

bool is_record(const Json& line) {
  return line.is_object() && line.contains("step") && line["step"].is_number_unsigned() && line.contains("time") &&
         std::all_of(line.begin(), line.end(), [](const Json& value) { return value.is_number(); });
}

}  // namespace

Json with_scores(Json figures, const std::string& prefix, const training::Scores& scores) {
  figures[prefix + "loss"] = scores.loss;
  for (const auto& [name, value] : scores.others) figures[prefix + name] = value;
  return figures;
}

std::vector<Json> parse_records(const std::string& text, int64_t most_lines) {
  std::vector<Json> records;
  std::istringstream lines(text);
  const auto flat = [](int depth, Json::parse_event_t, const Json&) { return depth <= 1; };
  for (std::string line; most_lines-- > 0 && std::getline(lines, line);) {
    if (line.size() > longest_record) continue;
    if (Json record = Json::parse(line, flat, false); is_record(record)) records.push_back(std::move(record));
  }
  return records;
}

training::History history_of(std::string name, const std::vector<Json>& records) {
  training::History history{std::move(name)};
  for (const Json& line : records) {
    training::Record& record = history.records.emplace_back();
    for (const auto& [key, value] : line.items()) record.figures.emplace_back(key, value.get<double>());
  }
  return history;
}

Metrics::Metrics(RunFolder& folder, int64_t kept)
    : folder_(folder), records_(parse_records(kept > 0 ? folder.read(RunFolder::metrics) : "", kept)) {
  flush();
}

void Metrics::add(int64_t step, const Json& figures) {
  Json record{{"step", step}, {"time", std::round(1000 * data::EventFile::now()) / 1000}};
  for (const auto& [name, value] : figures.items()) {
    if (value.is_number() && std::isfinite(value.get<double>())) record[name] = value;
  }
  records_.push_back(std::move(record));
  if (is_local(folder_.path()) || since_flush_.seconds() >= 60) flush();  // a bucket takes each file whole again
}

training::History Metrics::history() const { return history_of("", records_); }

void Metrics::write(bool due) {
  flush();
  if (!due && since_drawing_.seconds() < 50 * drawing_seconds_) return;
  const training::Stopwatch drawing;
  folder_.keep(RunFolder::curves, training::curves_mark, training::draw_curves({history()}));
  drawing_seconds_ = drawing.seconds();
  since_drawing_ = {};
}

void Metrics::flush() {
  folder_.require_ours();
  since_flush_ = {};
  if (folder_.holds_earlier_run()) return;
  const bool anew = !events_ || !folder_.has(RunFolder::metrics);
  if (anew) {
    folder_.remove_events();
    events_.emplace(folder_.path());
    written_ = 0;
  }
  std::string lines;
  for (; written_ < records_.size(); ++written_) {
    const Json& record = records_[written_];
    lines += record.dump() + "\n";
    for (const auto& [name, value] : record.items()) {
      if (name != "step" && name != "time") events_->add(name, record["step"], value, record["time"]);
    }
  }
  std::optional<data::EventFile> events = std::exchange(events_, {});  // after a failure, both files are begun anew
  if (anew) folder_.write(RunFolder::metrics, lines);
  if (!anew && !lines.empty()) file_system(folder_.path()).append(folder_ / RunFolder::metrics, lines);
  events->flush();
  events_ = std::move(events);
}

}  // namespace spool::detail

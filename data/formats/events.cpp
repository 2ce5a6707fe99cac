// An event file is TFRecords of these protocol buffers:
//   Event { 1: double wall_time, 2: int64 step, 3: string file_version, 5: Summary }
//   Summary { 1: Value { 1: string tag, 2: float simple_value } }
#include <spool/data/events.hpp>

#include <fmt/format.h>

#include <chrono>
#include <spool/core/io/protobuf.hpp>
#include <spool/data/formats/tfrecord.hpp>

namespace spool::data {
namespace {

using namespace protobuf;  // NOLINT(google-build-using-namespace)

std::string event_record(double time, const std::string& fields) {
  const std::string event = double_field(1, time) + fields, length = raw<uint64_t>(event.size());
  return length + raw(masked_checksum(length)) + event + raw(masked_checksum(event));
}

}  // namespace

double EventFile::now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const std::string& folder)
    : path_(join_path(folder, fmt::format("events.out.tfevents.{:.6f}.spool", now()))),
      unwritten_(event_record(now(), bytes_field(3, "brain.Event:2"))) {}

void EventFile::add(const std::string& tag, int64_t step, double value, double time) {
  const std::string point = bytes_field(1, tag) + float_field(2, static_cast<float>(value));
  unwritten_ += event_record(time, integer_field(2, step) + bytes_field(5, bytes_field(1, point)));
}

void EventFile::flush() {
  if (!unwritten_.empty()) file_system(path_).append(path_, unwritten_);
  unwritten_.clear();
}

}  // namespace spool::data

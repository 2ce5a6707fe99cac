// An event file is TFRecords of these protocol buffers:
//   Event { 1: double wall_time, 2: int64 step, 3: string file_version, 5: Summary }
//   Summary { 1: Value { 1: string tag, 2: float simple_value } }
#include <spool/data/events.hpp>

#include <fmt/format.h>

#include <chrono>
#include <spool/data/formats/tfrecord.hpp>

namespace spool::data {
namespace {

template <class T>
std::string raw(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint_of(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field_of(int number, const std::string& bytes) {
  return varint_of(8 * number + 2) + varint_of(bytes.size()) + bytes;
}

std::string event_record(double time, const std::string& fields) {
  const std::string event = varint_of(8 * 1 + 1) + raw(time) + fields, length = raw<uint64_t>(event.size());
  return length + raw(masked_checksum(length)) + event + raw(masked_checksum(event));
}

}  // namespace

double EventFile::now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const std::string& folder)
    : path_(join_path(folder, fmt::format("events.out.tfevents.{:.6f}.spool", now()))),
      unwritten_(event_record(now(), field_of(3, "brain.Event:2"))) {}

void EventFile::add(const std::string& tag, int64_t step, double value, double time) {
  const std::string point = field_of(1, tag) + varint_of(8 * 2 + 5) + raw(static_cast<float>(value));
  unwritten_ += event_record(time, varint_of(uint64_t{8} * 2) + varint_of(step) + field_of(5, field_of(1, point)));
}

void EventFile::flush() {
  if (!unwritten_.empty()) file_system(path_).append(path_, unwritten_);
  unwritten_.clear();
}

}  // namespace spool::data

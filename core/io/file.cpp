#include <spool/core/io/file.hpp>

#include <spool/core/io/limits.hpp>

namespace spool::detail {
namespace {

std::string part_of(std::string_view bytes, int64_t offset, int64_t most) {
  return std::string(bytes.substr(std::min<size_t>(offset, bytes.size()), most));
}

/// A plug-in knows no versions, so only what one call has read is certain to be of one.
Version open_through_plugin(const std::string& path, Reading reading) {
  FileSystem& files = file_system(path);
  const std::optional<int64_t> size = files.size(path);
  require(size.has_value(), path, "cannot be read: No such file or directory.");
  require(size != FileSystem::folder, path, "this is a folder, not a regular file.");
  if (reading == Reading::in_parts)
    return {*size, [&files, path](int64_t offset, int64_t most) { return files.read(path, offset, most); }};
  require_room(path, *size);
  const int64_t most = *size + (1 << 20);  // its successor may be longer
  const auto bytes = std::make_shared<std::string>(files.read(path, 0, most));
  if (std::ssize(*bytes) == most) throw Replaced(path);
  return {std::ssize(*bytes), [bytes](int64_t offset, int64_t count) { return part_of(*bytes, offset, count); }};
}

}  // namespace

Replaced::Replaced(const std::string& path)
    : Refused(printable(without_secrets(path)) +
              ": the file was changed while it was being read. Start again once it has been written.") {}

InputFile::InputFile(std::string path, Reading reading) : path_(std::move(path)) {
  OwnFileSystem* own = own_file_system(path_);
  version_ = own != nullptr ? own->open(path_, reading) : open_through_plugin(path_, reading);
}

InputFile::InputFile(std::string name, std::string_view bytes)
    : path_(std::move(name)), version_{std::ssize(bytes), [bytes](int64_t offset, int64_t most) {
                                         return part_of(bytes, offset, most);
                                       }} {}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string content = read_up_to(offset, bytes);
  require(std::ssize(content) == bytes, path_, "the file ends early, at byte ", offset + std::ssize(content), ".");
  return content;
}

void InputFile::read(int64_t offset, void* to, int64_t bytes) const {
  constexpr int64_t piece = 8 << 20;
  for (int64_t done = 0; done < bytes; done += piece)
    read(offset + done, std::min(piece, bytes - done)).copy(static_cast<char*>(to) + done, piece);
}

}  // namespace spool::detail

#include <spool/core/io/file.hpp>

#include <unistd.h>

#include <cerrno>
#include <spool/core/backend/system.hpp>
#include <system_error>

namespace spool::detail {
namespace {

template <class MoveSome>
bool move_all(int64_t bytes, const MoveSome& move_some) {
  for (int64_t done = 0; done < bytes;) {
    const int64_t moved = move_some(done);
    if (moved == 0) errno = EIO;
    if (moved <= 0 && errno != EINTR) return false;
    done += std::max<int64_t>(moved, 0);
  }
  return true;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

bool Descriptor::read(int64_t offset, void* to, int64_t bytes) const {
  return move_all(
      bytes, [&](int64_t done) { return pread(number, static_cast<char*>(to) + done, bytes - done, offset + done); });
}

bool Descriptor::write(int64_t offset, const void* from, int64_t bytes) const {
  return move_all(bytes, [&](int64_t done) {
    return pwrite(number, static_cast<const char*>(from) + done, bytes - done, offset + done);
  });
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  const std::optional<int64_t> found = file_system(path_).size(path_);
  require(found.has_value(), path_, "cannot be read: No such file or directory.");
  require(found != FileSystem::folder, path_, "this is a folder, not a regular file.");
  size_ = *found;
}

void InputFile::read(int64_t offset, void* to, int64_t bytes) const {
  constexpr int64_t piece = 8 << 20;
  for (int64_t done = 0; done < bytes; done += piece)
    read(offset + done, std::min(piece, bytes - done)).copy(static_cast<char*>(to) + done, piece);
}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string content = bytes > 0 || size_ == 0 ? file_system(path_).read(path_, offset, bytes) : "";
  require(std::ssize(content) == bytes, path_, "the file ends early, at byte ", offset + std::ssize(content), ".");
  return content;
}

ScratchFile::ScratchFile(const std::string& folder, const std::string& role)
    : name_("the " + role + " " + folder), file_(open_nameless_file(folder)) {
  if (file_.number < 0) throw Error(text("cannot write in ", name_, ": ", std::generic_category().message(errno), "."));
}

int64_t ScratchFile::append(const void* from, int64_t bytes) {
  const int64_t offset = size_.fetch_add(bytes);
  if (file_.write(offset, from, bytes)) return offset;
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(),
                          cause == ENOSPC || cause == EDQUOT || cause == EFBIG
                              ? text(name_, " is full after ", offset >> 20, " MiB. Free some space, or choose another")
                              : "cannot write in " + name_);
}

void ScratchFile::read(int64_t offset, void* to, int64_t bytes) const {
  if (!file_.read(offset, to, bytes))
    throw std::system_error(errno, std::generic_category(), "cannot read in " + name_);
}

}  // namespace spool::detail

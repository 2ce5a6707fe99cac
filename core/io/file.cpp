#include <spool/core/io/file.hpp>

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <spool/core/error.hpp>
#include <system_error>

namespace spool::detail {

InputFile::InputFile(const std::string& path) : path_(path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) {
    require(S_ISREG(status.st_mode), path, "this is ", S_ISDIR(status.st_mode) ? "a folder, " : "",
            "not a regular file.");
    file_.reset(std::fopen(path.c_str(), "rbe"));
  }
  if (!file_) fail(path, "cannot be read: ", std::generic_category().message(errno), ".");
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, void* to, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t got = pread(fileno(file_.get()), static_cast<char*>(to) + done, bytes - done, offset + done);
    if (got < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
    require(got != 0, path_, "the file ends early, at byte ", offset + done, ".");
    if (got > 0) done += got;
  }
}

std::string InputFile::read(int64_t offset, int64_t bytes) const {
  std::string content(bytes, '\0');
  read(offset, content.data(), bytes);
  return content;
}

OutputFile::OutputFile(const std::string& path)
    : path_(path), temporary_(path + ".partial"), file_(std::fopen(temporary_.c_str(), "wbe")) {
  check(file_ != nullptr);
}

OutputFile::~OutputFile() {
  if (file_) static_cast<void>(std::remove(temporary_.c_str()));
}

void OutputFile::write(const void* from, int64_t bytes) {
  check(bytes == 0 || std::fwrite(from, bytes, 1, file_.get()) == 1);
}

void OutputFile::commit() {
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
        std::rename(temporary_.c_str(), path_.c_str()) == 0);
  file_.reset();
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot write " + path_);
}

}  // namespace spool::detail

#include <spool/core/io/scratch.hpp>

#include <spool/core/backend/system.hpp>
#include <spool/core/error.hpp>
#include <system_error>
#include <utility>

namespace spool::detail {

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

int64_t Store::add(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!file_ && held_ + std::ssize(bytes) <= in_memory) {
    constexpr size_t block = 1 << 20;
    if (blocks_.empty() || blocks_.rbegin()->second.size() + bytes.size() > block) blocks_[held_].reserve(block);
    blocks_.rbegin()->second += bytes;
    held_ += std::ssize(bytes);
  } else {
    const char* folder = std::getenv("TMPDIR");
    if (!file_)
      file_ =
          std::make_unique<ScratchFile>(folder != nullptr ? folder : "/var/tmp", "folder for unpacked data (TMPDIR)");
    file_->append(bytes.data(), std::ssize(bytes));
  }
  return std::exchange(size_, size_ + std::ssize(bytes));
}

std::string Store::read(int64_t place, int64_t most) const {
  std::string content(std::clamp<int64_t>(size_ - place, 0, most), '\0');
  int64_t done = 0;
  while (done < std::ssize(content) && place + done < held_) {
    const auto& [start, block] = *std::prev(blocks_.upper_bound(place + done));
    done += static_cast<int64_t>(block.copy(content.data() + done, content.size() - done, place + done - start));
  }
  if (done < std::ssize(content)) file_->read(place + done - held_, content.data() + done, std::ssize(content) - done);
  return content;
}

}  // namespace spool::detail

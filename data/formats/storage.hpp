// Private: what the formats of data share: listing folders, and reading a file from start to end.
#pragma once

#include <functional>
#include <spool/core/io/file.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {

/// "a/b/c.jpg" -> "c.jpg", and -> "a/b/".
std::string name_of(const std::string& path);
std::string folder_of(const std::string& path);

/// "path: parts", as a line for the user.
template <class... Pieces>
std::string note_on(const std::string& path, const Pieces&... pieces) {
  return without_secrets(printable(detail::text(path, ": ", pieces...)));
}
/// What operating systems and editors leave behind.
bool is_litter(const std::string& name);
/// A folder's entries in byte order, without litter.
std::vector<FileSystem::Entry> list_folder(const std::string& path);

/// Calls task(i) for each i below `count`, by default on enough threads to hide a network's delays. Throws the first
/// failure.
void for_each_at_once(size_t count, const std::function<void(size_t)>& task, size_t threads = 16);

/// A file's bytes from start to end, unpacked if they are compressed.
class Stream {
 public:
  /// `packed` means gzip or zlib.
  Stream(const detail::InputFile& file, bool packed);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// Fewer only at the end. The result grows with what is there, not with what is asked for.
  std::string read(int64_t most);
  int64_t position() const { return position_; }
  /// Whether it has ended early, because the compressed data is damaged or cut off.
  bool broken() const { return broken_; }

 private:
  struct Inflater;
  std::string next_piece();
  std::string unpack_piece();

  const detail::InputFile& file_;
  std::unique_ptr<Inflater> inflater_;
  std::string ready_;
  size_t used_ = 0;
  int64_t fetched_ = 0, position_ = 0;
  bool broken_ = false;
};

}  // namespace spool::data

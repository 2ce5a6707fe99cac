// Private: the entries of a zip archive on any file system, through libzip if this build has it.
#pragma once

#include <spool/core/io/file.hpp>

namespace spool::detail {

class ZipFile {
 public:
  /// `file` must outlive it.
  explicit ZipFile(const InputFile& file);
  ~ZipFile();
  ZipFile(const ZipFile&) = delete;
  ZipFile& operator=(const ZipFile&) = delete;

  std::vector<std::string> names() const;
  /// Unpacked, in bytes; or nothing if there is no such entry.
  std::optional<int64_t> size(const std::string& name) const;
  /// The entry must have exactly so many bytes. Its checksum is tested.
  void read(const std::string& name, void* to, int64_t bytes) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spool::detail

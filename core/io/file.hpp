// Private: reading one version of a file, whatever happens to its name meanwhile.
#pragma once

#include <functional>
#include <spool/core/io/file_system.hpp>

namespace spool::detail {

/// The version that was being read is gone.
class Replaced : public Refused {
 public:
  explicit Replaced(const std::string& path);
};

/// What a reader is going to do. It tells a file system that cannot hold a version whether to fetch the whole file.
enum class Reading {
  in_parts,    // for a whole run, and with checks of its own on what it gets
  to_the_end,  // once
  at_once      // likewise, and even a file that is replaced all the time must be read
};

struct Version {
  int64_t size;
  /// Up to `most` bytes, or it throws `Replaced`. Threads may call it at once.
  std::function<std::string(int64_t offset, int64_t most)> read;
};

/// spool's own file systems. `FileSystem` itself cannot gain a function, since plug-ins were compiled against it.
class OwnFileSystem : public FileSystem {
 public:
  virtual Version open(const std::string& path, Reading reading) = 0;
};

OwnFileSystem& local_files();
/// Null if the path is a plug-in's.
OwnFileSystem* own_file_system(const std::string& path);

/// A file on any file system.
class InputFile {
 public:
  explicit InputFile(std::string path, Reading reading = Reading::to_the_end);
  /// Bytes in memory, which must outlive it.
  InputFile(std::string name, std::string_view bytes);

  const std::string& path() const { return path_; }
  int64_t size() const { return version_.size; }
  std::string read_up_to(int64_t offset, int64_t most) const { return most > 0 ? version_.read(offset, most) : ""; }
  /// For these two, reading beyond the end is an error.
  std::string read(int64_t offset, int64_t bytes) const;
  void read(int64_t offset, void* to, int64_t bytes) const;

 private:
  std::string path_;
  Version version_;
};

}  // namespace spool::detail

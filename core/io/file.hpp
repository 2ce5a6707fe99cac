// Private: files that are read in parts, and local scratch files.
#pragma once

#include <atomic>
#include <spool/core/io/file_system.hpp>

namespace spool::detail {

/// An open local file, or -1. Its functions move all the bytes, or return false with `errno` set.
struct Descriptor {
  const int number;

  explicit Descriptor(int opened) : number(opened) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool read(int64_t offset, void* to, int64_t bytes) const;
  bool write(int64_t offset, const void* from, int64_t bytes) const;
};

/// A file on any file system. Reading beyond its end is an error.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  void read(int64_t offset, void* to, int64_t bytes) const;
  std::string read(int64_t offset, int64_t bytes) const;

 private:
  std::string path_;
  int64_t size_ = 0;
};

/// A local file that only grows. It has no name, so it cannot outlive the process. Threads may share it.
class ScratchFile {
 public:
  /// `role`, such as "spill folder", is for the errors.
  ScratchFile(const std::string& folder, const std::string& role);

  /// Returns the offset.
  int64_t append(const void* from, int64_t bytes);
  void read(int64_t offset, void* to, int64_t bytes) const;

 private:
  std::string name_;
  Descriptor file_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace spool::detail

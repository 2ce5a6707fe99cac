// Private: reading and writing local files, with errors that name them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace spool::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  int64_t size() const { return size_; }
  void read(int64_t offset, void* to, int64_t bytes) const;
  std::string read(int64_t offset, int64_t bytes) const;

 private:
  std::string path_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  int64_t size_ = 0;
};

/// Writes beside `path`, and replaces it only on `commit`, so that a failure or a kill leaves the old file whole.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(const void* from, int64_t bytes);
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_, temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace spool::detail

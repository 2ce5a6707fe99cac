// The file systems under every reader and writer, chosen by a path's scheme: local files, s3://, http:// and https://,
// and those that a program or a plug-in adds.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <spool/core/error.hpp>
#include <vector>

namespace spool {

/// A file system's refusal of the user, not of one file. A loader never skips it as a bad sample.
class Refused : public Error {
 public:
  using Error::Error;
};

/// Paths come whole, with their scheme, and '/' between their parts. Several threads call at once. What the user can
/// mend, such as a missing file, is an `Error`; a failure of the machine or the network is another exception.
class FileSystem {
 public:
  struct Entry {
    std::string name;
    bool is_folder;
  };
  static constexpr int64_t folder = -1;

  virtual ~FileSystem() = default;

  /// A file's bytes, or `folder`, or nothing if the path does not exist.
  virtual std::optional<int64_t> size(const std::string& path) = 0;
  /// What a folder holds, in any order.
  virtual std::vector<Entry> list(const std::string& path) = 0;
  /// Up to `most` bytes from `offset`; fewer only at the file's end. They must all be of one version of the file.
  virtual std::string read(const std::string& path, int64_t offset, int64_t most) = 0;

  /// Replaces the file by these pieces, all at once: after a failure or a kill, the old file is whole.
  virtual void write(const std::string& path, const std::vector<std::string_view>& /*pieces*/) { refuse(path); }
  /// Adds to the end of a file, which need not exist.
  virtual void append(const std::string& path, std::string_view bytes) {
    const int64_t before = size(path).value_or(0);
    write(path, {before > 0 ? read(path, 0, before) : "", bytes});
  }
  virtual void remove(const std::string& path) { refuse(path); }
  /// Makes a folder unless it is there, and throws if it could not be written to.
  virtual void make_folder(const std::string& path) { refuse(path); }
  /// The same text for all paths of one folder, so that a loop of links is seen.
  virtual std::string identity(const std::string& path) { return path; }

 private:
  static void refuse(const std::string& path) { throw Error(path + ": cannot write there: it is read-only."); }
};

/// The file system of a path such as "s3://bucket/key". A path without "scheme://" is local.
FileSystem& file_system(const std::string& path);
bool is_local(const std::string& path);
/// "s3://a/b/" and "c" -> "s3://a/b/c".
std::string join_path(const std::string& folder, const std::string& name);
/// The schemes that this build has, and those that were added.
std::vector<std::string> file_system_schemes();

/// From now on, paths that begin with `scheme` and "://" go to `system`.
void add_file_system(const std::string& scheme, std::shared_ptr<FileSystem> system);

/// Loads a shared library that defines `spool_add_file_systems`. It needs this header, and links to nothing of spool.
void load_file_system_plugin(const std::string& path);
using AddFileSystem = void (*)(const std::string& scheme, std::shared_ptr<FileSystem> system);

}  // namespace spool

extern "C" void spool_add_file_systems(spool::AddFileSystem add);

// Private: places for bytes that this process alone needs.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <spool/core/io/descriptor.hpp>
#include <string>

namespace spool::detail {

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

/// Bytes that had to be unpacked or downloaded, to be read in any order. The first 256 MiB stay in memory, and the rest
/// goes to a nameless file in TMPDIR, or else /var/tmp.
class Store {
 public:
  /// Returns where they are: after the earlier ones. Threads may add at once, but not while others read.
  int64_t add(std::string_view bytes);
  /// Up to `most` bytes.
  std::string read(int64_t place, int64_t most) const;
  int64_t size() const { return size_; }

  static inline int64_t in_memory = int64_t{256} << 20;

 private:
  std::mutex mutex_;
  std::map<int64_t, std::string> blocks_;  // by their places
  int64_t size_ = 0, held_ = 0;            // in all, and in the blocks
  std::unique_ptr<ScratchFile> file_;      // its places follow those in memory
};

}  // namespace spool::detail

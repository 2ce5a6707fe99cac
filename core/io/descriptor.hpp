// Private: an open local file.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

namespace spool::detail {

/// Its number may be -1. Its functions move all the bytes, or return false with `errno` set.
class Descriptor {
 public:
  const int number;

  explicit Descriptor(int opened) : number(opened) {}
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool read(int64_t offset, void* to, int64_t bytes) const {
    return move_all(pread, offset, static_cast<char*>(to), bytes);
  }
  bool write(int64_t offset, const void* from, int64_t bytes) const {
    return move_all(pwrite, offset, static_cast<const char*>(from), bytes);
  }

 private:
  template <class MoveSome, class Byte>
  bool move_all(MoveSome* move_some, int64_t offset, Byte* memory, int64_t bytes) const {
    for (int64_t done = 0; done < bytes;) {
      const int64_t moved = move_some(number, memory + done, bytes - done, offset + done);
      if (moved == 0) errno = EIO;
      if (moved <= 0 && errno != EINTR) return false;
      done += std::max<int64_t>(moved, 0);
    }
    return true;
  }
};

}  // namespace spool::detail

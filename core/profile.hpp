// A list of the kernels that ran, with their arithmetic and time.
#pragma once

#include <spool/core/shape.hpp>
#include <utility>
#include <vector>

namespace spool {

/// Lists each kernel that this thread runs while it lives, on `meta` too. On a GPU it waits for each.
class Profile {
 public:
  struct Entry {
    std::string kernel, layer;
    Shape shape;   // of the result
    double flops;  // of products and convolutions, by the direct method, a multiply-add counting as two
    double seconds;
  };
  std::vector<Entry> entries;

  Profile() : outer_(std::exchange(innermost, this)) {}
  ~Profile() { innermost = outer_; }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  static Profile* current() { return innermost; }

 private:
  static inline thread_local Profile* innermost = nullptr;
  Profile* outer_;
};

}  // namespace spool

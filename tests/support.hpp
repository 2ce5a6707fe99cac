// What the tests share: scratch folders, files that they make, and ways to compare.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <spool/core/random.hpp>
#include <string>

namespace spool::test {

/// A fresh folder that goes with the test.
class Folder {
 public:
  Folder();
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  /// Writes a file, making its folders, and returns its path.
  std::string write(const std::string& name, const std::string& bytes) const;

 private:
  std::string path_;
};

std::string read_file(const std::string& path);
std::string gzip(const std::string& bytes);
std::string idx_file(const Tensor& bytes);

/// A uint8 picture with the values value(y, x, channel).
Tensor picture(int64_t height, int64_t width, int64_t channels,
               const std::function<int64_t(int64_t, int64_t, int64_t)>& value);
/// `format` is "png", "jpeg" or "bmp".
std::string encode(const Tensor& pixels, const std::string& format);

/// Writes a PNG of noise at each of the paths between the spaces. Other paths get other noise.
void add_pictures(const Folder& folder, const std::string& paths);

/// Overwrites a few bytes at random, and sometimes cuts the end off.
std::string mutate(std::string bytes, Random& random);

bool same_bits(const Tensor& a, const Tensor& b);
bool same_bits(const NamedTensors& a, const NamedTensors& b);
/// Infinite if the shapes differ or a value is NaN.
double largest_difference(const Tensor& a, const Tensor& b);

/// How far the step from `start` to `found` is from the one to `expected`: the worst relative L2 error of any tensor.
double step_error(const std::string& start, const std::string& found, const std::string& expected);

/// The message of the spool::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// Sets the compute threads while it lives.
class Threads {
 public:
  explicit Threads(int count) { set_thread_count(count); }
  ~Threads() { set_thread_count(before_); }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

 private:
  int before_ = thread_count();
};

/// Fails the test, showing `text`, unless `part` is in it.
void check_contains(const std::string& text, const std::string& part, const char* file, int line);

}  // namespace spool::test

#define CHECK_CONTAINS(text, part) spool::test::check_contains(text, part, __FILE__, __LINE__)
#define CHECK_ERROR(statement, part) CHECK_CONTAINS(spool::test::error_of([&] { statement; }), part)

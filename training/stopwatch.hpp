// Stopwatch: measures the seconds since it was made.
#pragma once

#include <string>

namespace spool::training {

class Stopwatch {
 public:
  double seconds() const { return now() - start_; }

 private:
  static double now();  // out of line, because <chrono> adds half a second to compiling a user's file

  double start_ = now();
};

/// 75 -> "1:15".
std::string clock_text(double seconds);

}  // namespace spool::training

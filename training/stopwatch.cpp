#include <spool/training/stopwatch.hpp>

#include <chrono>

namespace spool::training {

double Stopwatch::now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace spool::training

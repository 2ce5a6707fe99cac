// Chapter 8: a sum whose bits do not depend on the threads.
#include "../exercises.hpp"

namespace course {

/// Each chunk is one task of `parallel_for`. The last chunk may be shorter than the others.
float steady_sum(const Numbers& x, const ParallelFor& parallel_for) {
  constexpr size_t chunk = 100;
  float total = 0;
  Numbers sums((x.size() + chunk - 1) / chunk);
  parallel_for(sums.size(), [&](size_t task) {
    for (size_t i = task * chunk; i < std::min(x.size(), (task + 1) * chunk); ++i) sums[task] += x[i];
  });
  for (const float sum : sums) total += sum;
  return total;
}

}  // namespace course

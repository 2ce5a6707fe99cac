// Chapter 8: a sum whose bits do not depend on the threads.
#include "../exercises.hpp"

namespace course {

/// Each chunk is one task of `parallel_for`. The last chunk may be shorter than the others.
float steady_sum(const Numbers& x, const ParallelFor& parallel_for) {
  constexpr size_t chunk = 100;
  float total = 0;
  // Your turn: call parallel_for(number of chunks, [&](size_t task) { ... }), and then work out the total.
  return total;
}

}  // namespace course

// Chapter 6: a step of Adam, for one number.
#include "../exercises.hpp"

namespace course {

void adam_step(AdamState& state, double g, double rate) {
  ++state.t;
  state.m = 0.9 * state.m + 0.1 * g;
  state.v = 0.999 * state.v + 0.001 * g * g;
  const double mean = state.m / (1 - std::pow(0.9, state.t)), square = state.v / (1 - std::pow(0.999, state.t));
  state.w -= rate * mean / (std::sqrt(square) + 1e-8);
}

}  // namespace course

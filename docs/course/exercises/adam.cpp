// Chapter 6: a step of Adam, for one number.
#include "../exercises.hpp"

namespace course {

void adam_step(AdamState& state, double g, double rate) {
  ++state.t;
  // Your turn: update state.m, state.v and state.w.
}

}  // namespace course

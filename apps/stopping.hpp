// Signals that ask a run to save its work and end.
#pragma once

namespace spool::app {

/// From now on SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGPIPE are only noted. A second Ctrl-C still ends the process.
void catch_stop_signals();
/// The first that came, or 0.
int stop_signal();

/// Thrown by work that is long and may simply be done again, such as validation.
struct Stopped {};
inline void throw_if_stopped() {
  if (stop_signal() != 0) throw Stopped();
}

}  // namespace spool::app

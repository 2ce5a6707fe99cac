// Signals that ask a run to save its work and end.
#pragma once

#include <spool/training/observer.hpp>

namespace spool::training {

/// From now on SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGPIPE are only noted. A second Ctrl-C still ends the process.
void catch_stop_signals();
/// The first that came, or 0.
int stop_signal();

/// Catches them when the run begins, and stops it at one.
class StopOnSignals : public Observer {
  void on_begin(const Plan& /*plan*/) override { catch_stop_signals(); }
  bool wants_stop() override { return stop_signal() != 0; }
};

}  // namespace spool::training

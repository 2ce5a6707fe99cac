#include <spool/training/stop_signals.hpp>

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

namespace spool::training {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_milliseconds = 0;

// `timeout` and Slurm send a signal to the process and to its group, so one that follows at once is the same one.
void on_stop_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (first_signal == 0) {
    first_milliseconds = milliseconds;
    first_signal = number;
  } else if (number == SIGINT && milliseconds - first_milliseconds > 200) {
    _exit(128 + number);
  }
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGPIPE}) sigaction(number, &action, nullptr);
  struct sigaction before {};
  sigaction(SIGHUP, nullptr, &before);
  if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup is respected
  action.sa_handler = SIG_IGN;
  sigaction(SIGXFSZ, &action, nullptr);  // a limit on a file's size is then an error like a full disk
}

int stop_signal() { return first_signal; }

}  // namespace spool::training

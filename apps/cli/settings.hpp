// Everything that a command line can choose: the library's options, and those of the program alone.
#pragma once

#include <spool/core/precision.hpp>
#include <spool/tasks/classification.hpp>
#include <spool/tasks/fit.hpp>
#include <spool/tasks/translation.hpp>

namespace spool::app {

using Words = std::vector<std::string>;

struct Settings {
  tasks::TaskOptions task;
  tasks::ImageOptions images;
  tasks::TextOptions text;
  tasks::FitOptions fit;

  // The machine and the workers.
  std::optional<Device> device;
  std::optional<Precision> precision;
  bool autotune = false;
  std::optional<int> threads, workers;
  Words plugins, hosts;
  double worker_timeout = 600;  // seconds

  // What a command reads and writes.
  Words arguments;   // the words that belong to no flag
  std::string file;  // that export or compare writes
  bool json = false, csv = false, saves = true, confusion = false, with_preprocessing = false;
  int64_t top = 5, mistakes = 0, best = 0;

  // bench
  int64_t warmup = 2;
  bool input_only = false, inference = false, profile = false;
};

}  // namespace spool::app

// The program's commands. Each returns the exit status.
#pragma once

#include <spool/apps/reporter.hpp>

namespace spool::app {

int train(const Settings& settings, Reporter& reporter);
int eval(const Settings& settings);
int predict(const Settings& settings);
int translate(const Settings& settings);
int bench(const Settings& settings, Reporter& reporter);
int info(const Settings& settings);
int check(const Settings& settings);

}  // namespace spool::app

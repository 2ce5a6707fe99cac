// The program's commands. Each returns the exit status.
#pragma once

#include <spool/apps/settings.hpp>

namespace spool::app {

int train(const Settings& settings);
int eval(const Settings& settings);
int predict(const Settings& settings);
int translate(const Settings& settings);
int bench(const Settings& settings);
int info(const Settings& settings);
int check(const Settings& settings);

}  // namespace spool::app

// The program's commands. Each returns the exit status.
#pragma once

#include <spool/apps/job.hpp>

namespace spool::app {

int train(const Job& given);
int eval(const Job& job);
int predict(const Job& job);
int translate(const Job& job);
int bench(const Job& job);
/// For lists of models, batch sizes or precisions. `words` is the whole command line.
int bench_table(const Settings& settings, const Words& words);
int export_model(const Job& job);
int compare(const Job& job);
int info(const Job& job);
int check(const Job& job);

}  // namespace spool::app

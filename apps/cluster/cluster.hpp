// The workers that run a command: how they are started, how they join, and how they end.
#pragma once

#include <spool/apps/cli/command_line.hpp>
#include <spool/apps/report/output.hpp>
#include <spool/training/together.hpp>

namespace spool::app {

/// Whether the flags ask for workers that nothing has started yet.
bool must_launch(const Settings& settings);
/// Starts this program again through mpirun, as --workers and --hosts say, and returns the job's exit status.
int launch_workers(const Settings& settings, const Words& words);
/// Whether that has started this process.
bool is_own_worker();

/// Joins the job that this process is part of, if there is one and the work is `shared`, and picks its device. From
/// then on, only worker 0 prints.
void join_workers(std::optional<Workers>& workers, CommandLine& line, bool shared);
/// Prints `message`, and returns `status`. If the other workers do not know of the error, it ends them at once.
int give_up(const std::optional<Workers>& workers, const std::exception& error, int status, const std::string& message);

/// `training::together` for results with texts in them.
std::vector<Json> gather_json(const Workers& workers, const std::function<Json()>& action);

}  // namespace spool::app

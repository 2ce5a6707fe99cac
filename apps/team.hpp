// The workers that run a command: how they are started, and how they succeed or fail as one.
#pragma once

#include <spool/apps/output.hpp>
#include <spool/core/workers.hpp>

namespace spool::app {

/// Starts this program again through mpirun, as --workers and --hosts say, and returns the job's exit status.
int launch_workers(const Settings& settings, const std::vector<std::string>& words);

/// Joins the job that this process is part of, if any, and picks its device. From then on, only worker 0 prints.
void join_team(Settings& settings);
const Workers& team();
/// Prints `problem`, if there is one, and returns the status for this process. One that the others do not know of ends
/// them at once.
int leave_team(int status, const std::string& problem = "");

/// Runs `action` on every worker, and returns its results by rank. If it throws on any, the same is thrown on all.
std::vector<Json> together(const std::function<Json()>& action);
/// The same for work that has no result.
void on_every_worker(const std::function<void()>& action);
/// The same for work that worker 0 does alone.
void on_first_worker(const std::function<void()>& action);

}  // namespace spool::app

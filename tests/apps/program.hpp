// Runs the spool program as a user does.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/tests/support.hpp>

namespace spool::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out, err;

  /// Standard output's only line, from a run that must have succeeded.
  nlohmann::json json() const;
};

/// Runs `spool` with the words of `line`, then `more`, which may hold spaces. If `signal` is given, it is sent once
/// standard error shows a step.
Outcome run(const std::string& line, const Words& more = {}, int signal = 0);

/// The message of a run that must exit with `status`.
std::string complaint(const std::string& line, const Words& more = {}, int status = 2);

}  // namespace spool::test

// The table of `spool bench --profile`.
#pragma once

#include <spool/apps/report/output.hpp>
#include <spool/core/profile.hpp>

namespace spool::app {

/// Adds each kind of op's time per step, largest first, and how near it comes to the limit that bounds it.
void add_profile(const std::vector<Profile::Entry>& entries, int64_t steps, const MachineLimits& limits, Json& result,
                 std::string& text);

}  // namespace spool::app

// What `spool info --data` says about sentence pairs.
#pragma once

#include <spool/apps/cli/settings.hpp>

namespace spool::app {

/// Prints how the text of --data, or of --source and --target, is read: its columns, lengths and first pairs.
void describe_pairs(const Settings& settings);

}  // namespace spool::app

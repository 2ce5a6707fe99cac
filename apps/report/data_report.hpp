// What `spool info --data` prints: how the data is read, without any training.
#pragma once

#include <spool/apps/cli/settings.hpp>

namespace spool::app {

void describe_images(const Settings& settings);
void describe_pairs(const Settings& settings);

}  // namespace spool::app

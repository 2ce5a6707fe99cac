// The log lines of the replaced scripts.
#pragma once

#include <spool/apps/report/reporter.hpp>

namespace spool::app::compat {

/// `banner` is lines for the start.
std::shared_ptr<Reporter> keras_reporter(Words banner);
std::shared_ptr<Reporter> monitor_reporter(int64_t interval);
std::shared_ptr<Reporter> throughput_reporter(int64_t warmup, int64_t display_every);
std::shared_ptr<Reporter> strategy_reporter();
std::shared_ptr<Reporter> slim_reporter(const std::string& model);
std::shared_ptr<Reporter> input_reporter(std::string model);

}  // namespace spool::app::compat

// Private: an image model's report.html, which needs no other file and no network.
#pragma once

#include <spool/tasks/head_fit.hpp>

namespace spool::tasks {

std::string image_report(const HeadProblem& data, const Fitted& run, const std::string& curves);

}  // namespace spool::tasks

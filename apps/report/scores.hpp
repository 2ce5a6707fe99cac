// An evaluation as JSON, and as lines that follow other text.
#pragma once

#include <spool/apps/report/output.hpp>
#include <spool/tasks/task.hpp>

namespace spool::app {

/// Adds "samples", "loss", the other scores, "copies" and a classifier's "per_class", each after `prefix`.
void add_scores(const tasks::Evaluation& evaluation, int64_t copies, const std::string& prefix, Json& result);
/// Each class's recall, or the worst ones' if there are many.
std::string recall_text(const tasks::Evaluation& evaluation);
void add_confusion(const tasks::Evaluation& evaluation, Json& result, std::string& text);
void add_mistakes(const tasks::Evaluation& evaluation, int64_t most, Json& result, std::string& text);

}  // namespace spool::app

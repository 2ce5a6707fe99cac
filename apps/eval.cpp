// spool eval: a model's scores on a data set.
#include <fmt/format.h>

#include <spool/apps/commands.hpp>
#include <spool/apps/memory_plan.hpp>
#include <spool/apps/scorecard.hpp>

namespace spool::app {

int eval(const Settings& settings) {
  const std::unique_ptr<Task> task = ready_task(settings).task;
  Json scores = task->evaluate();
  std::string text =
      fmt::format("{} samples: {}", with_commas(scores["samples"]), scores_text(scores)) + review_text(scores);
  const int64_t skipped = task->skipped();
  scores["skipped_files"] = skipped;
  if (skipped > 0) text += fmt::format("\nskipped files: {}", skipped);
  print_result(settings, scores, text);
  return 0;
}

}  // namespace spool::app

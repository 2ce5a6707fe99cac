// spool eval: a model's scores on a data set.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/apps/tasks/memory_need.hpp>
#include <spool/apps/tasks/scorecard.hpp>

namespace spool::app {

int eval(const Job& job) {
  const std::unique_ptr<Task> task = ready_task(job, Purpose::scoring).task;
  const auto [scores, review] = task->evaluate();
  Json result;
  add_scores(scores, "", result);
  result.update(review);
  if (task->trained_on) result["trained_on"] = *task->trained_on;
  std::string text = fmt::format("{} samples: {}", with_commas(scores.samples), to_string(task->telling(scores))) +
                     review_text(review);
  for (const std::string score : {"sacrebleu", "chrf"}) {
    if (review.contains(score + "_signature"))
      text += fmt::format("\n{}: {}", score, review[score + "_signature"].get<std::string>());
  }
  const int64_t skipped = task->skipped();
  result["skipped_files"] = skipped;
  if (skipped > 0) text += fmt::format("\nskipped files: {}", skipped);
  print_result(job.settings.output, result, text);
  warn_of_unused_classes(review);
  return 0;
}

}  // namespace spool::app

// spool eval: a model's scores on a data set.
#include <fmt/format.h>

#include <spool/apps/commands/commands.hpp>
#include <spool/apps/report/scores.hpp>

namespace spool::app {

int eval(Job& job) {
  Settings& settings = job.settings;
  if (settings.task.data.empty() && settings.text.source.empty())
    throw Error("say what to score, with --data, and the model, with --weights. For noise, pass --data synthetic.");
  settings.task.split = settings.task.split.value_or(tasks::Split::unseen);
  const tasks::Task task = job.make_task(Medium::any, "");
  training::ProgressBar bar;
  settings.fit.observers = {&bar};
  const tasks::Evaluation evaluation = tasks::evaluate(task, settings.fit);

  Json result;
  add_scores(evaluation, task.test.copies, "", result);
  result.update({{"trained_on", task.test.trained_on}, {"skipped_files", evaluation.skipped_files}});
  std::string text =
      fmt::format("{} samples: {}", with_commas(evaluation.scores.samples), to_string(evaluation.scores)) +
      recall_text(evaluation);
  if (settings.confusion) add_confusion(evaluation, result, text);
  if (settings.mistakes > 0) add_mistakes(evaluation, settings.mistakes, result, text);
  for (const auto& [score, signature] : evaluation.signatures) {
    result[score + "_signature"] = signature;
    text += fmt::format("\n{}: {}", score, signature);
  }
  if (evaluation.skipped_files > 0) text += fmt::format("\nskipped files: {}", evaluation.skipped_files);
  print_result(settings.json, result, text);
  return 0;
}

}  // namespace spool::app

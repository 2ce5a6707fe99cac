// spool translate: one output line for each input line.
#include <unistd.h>

#include <iostream>
#include <spool/apps/commands/commands.hpp>
#include <spool/apps/tasks/memory_need.hpp>
#include <spool/apps/tasks/text_task.hpp>

namespace spool::app {
namespace {

/// Translates in stretches, which are sorted by length into batches, so that a long file's output starts soon.
void translate_lines(TextTask& task, const std::vector<std::string>& lines, int64_t first_line) {
  const int64_t count = std::ssize(lines), stretch = 32 * task.batch_size();
  Progress progress((count - 1) / task.batch_size() + 1);
  for (int64_t first = 0; first < count; first += stretch) {
    const Words sentences(lines.begin() + first, lines.begin() + std::min(first + stretch, count));
    const std::vector<std::string> results = task.translate(sentences, progress, first_line + first);
    for (size_t i = 0; i < results.size(); ++i)
      print_result(task.settings().output, {{"source", lines[first + i]}, {"translation", results[i]}}, results[i]);
  }
}

void converse(TextTask& task) {
  note("Type a sentence and press Enter. Ctrl-D ends.");
  int64_t number = 1;
  for (std::string line; std::getline(std::cin, line); ++number) {
    try {
      translate_lines(task, data::split_lines(line + "\n", "standard input", number), number);
    } catch (const Error& error) {  // a mistyped line need not end the conversation
      note(error.what());
    }
  }
}

}  // namespace

int translate(const Job& job) {
  const std::unique_ptr<Task> task = make_task(job, Purpose::inference);
  auto* text = dynamic_cast<TextTask*>(task.get());
  if (text == nullptr)
    throw Error(job.settings.model.weights + " holds a " + task->model() +
                ", which classifies images. Use `spool predict`.");
  build_if_it_fits(*task, 1, false);
  const std::string& path = job.settings.text.file;
  if (path == "-" && isatty(STDIN_FILENO) != 0) {
    converse(*text);
    return 0;
  }
  int64_t number = 1;
  data::stream_lines(
      path,
      [&](const std::vector<std::string>& lines) {
        translate_lines(*text, lines, number);
        number += std::ssize(lines);
      },
      job.settings.data.table.encoding);
  return 0;
}

}  // namespace spool::app

// spool translate: one output line for each input line.
#include <unistd.h>

#include <fmt/format.h>
#include <iostream>
#include <spool/apps/commands/commands.hpp>

namespace spool::app {

namespace {

void print_translations(const Settings& settings, int64_t line, const std::string& source,
                        const std::vector<Translation>& found) {
  Json result{{"source", source}, {"translation", found[0].text}, {"score", found[0].score}};
  std::string text = settings.best > 0 ? "" : found[0].text;
  for (int64_t rank = 0; rank < std::min(settings.best, std::ssize(found)); ++rank) {
    result["best"].push_back({{"translation", found[rank].text}, {"score", found[rank].score}});
    text += fmt::format("{}{}\t{:.4f}\t{}", rank > 0 ? "\n" : "", line, found[rank].score, found[rank].text);
  }
  print_result(settings.json, result, text);
}

}  // namespace

int translate(Job& job) {
  const Settings& settings = job.settings;
  tasks::Session session(job.make_task(Medium::text, "For images, use `spool predict`."), settings.fit);
  session.prepare(false, 1);
  const Translator translator = tasks::translator_of(session.task, session.network());

  int64_t done = 0;
  // Each stretch is sorted by length into batches. Stretches let a long file's output start soon.
  const auto translate_lines = [&](const Words& lines) {
    const int64_t count = std::ssize(lines), stretch = 32 * session.batch_size();
    Progress progress((count - 1) / session.batch_size() + 1);
    for (int64_t first = 0; first < count; first += stretch) {
      const Words sentences(lines.begin() + first, lines.begin() + std::min(first + stretch, count));
      const auto results =
          translator.alternatives(sentences, {std::max(settings.text.beam, settings.best), session.batch_size()},
                                  [&](int64_t size) { progress.advance(size, "translating"); });
      for (size_t i = 0; i < results.size(); ++i) print_translations(settings, ++done, sentences[i], results[i]);
    }
  };

  const std::string path = settings.arguments.empty() ? "-" : settings.arguments[0];
  if (path != "-" || isatty(STDIN_FILENO) == 0) {
    data::stream_lines(path, translate_lines, settings.task.table.encoding);
    return 0;
  }

  note("Type a sentence and press Enter. Ctrl-D ends.");
  int64_t number = 1;
  for (std::string line; std::getline(std::cin, line); ++number) {
    try {
      translate_lines(data::split_lines(line + "\n", "standard input", number));
    } catch (const Error& error) {  // a mistyped line need not end the conversation
      note(error.what());
    }
  }
  return 0;
}

}  // namespace spool::app

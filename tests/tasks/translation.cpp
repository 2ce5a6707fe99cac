// With default options, a translator loses nothing of its text.
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using Lines = std::vector<std::string>;

namespace {

/// Sentences of three to five of the words, and the same in the other language.
std::string parallel_text(const Lines& sources, const Lines& targets, const std::string& gap) {
  Random random;
  std::string table;
  for (int line = 0; line < 400; ++line) {
    std::string source, target;
    for (int64_t count = 3 + random.below(3); count > 0; --count) {
      const int64_t word = random.below(std::ssize(sources));
      source += (source.empty() ? "" : " ") + sources[word];
      target += (target.empty() ? "" : gap) + targets[word];
    }
    table += detail::text(source, "\t", target, "\n");
  }
  return table;
}

}  // namespace

TEST_CASE("a tiny corpus is learnt with its letter case, in a script with spaces or without") {
  const Lines words{"NASA", "works", "Tom", "here", "now"};
  for (const auto& [targets, gap] :
       {std::pair(Lines{"NASA", "arbeitet", "Tom", "hier", "jetzt"}, " "), {{"局", "工作", "汤", "这", "今"}, ""}}) {
    const Folder folder;
    const tasks::Task task = tasks::translation({.data = folder.write("pairs.tsv", parallel_text(words, targets, gap))},
                                                {.embedding = 64, .layers = 1});
    const tasks::Fitted run = tasks::fit(task);
    CHECK((run.validation->scores.others[0].first == "sacrebleu" && run.validation->scores.others[0].second > 85));
    CHECK(tasks::translator_of(task, run.network).translate("Tom works here") ==
          targets[2] + gap + targets[1] + gap + targets[3]);
  }
}

TEST_CASE("the vocabularies can spell anything, and hold no word that was seen once") {
  const Folder folder;
  const Lines secrets{"jane.roe@example.org", "4111222233334444"};
  const std::string line = "Write to " + secrets[0] + " about " + secrets[1];
  const std::string table =
      parallel_text({"Write", "to", "about"}, {"Schreib", "an", "über"}, " ") + line + "\t" + line + "\n";
  tasks::fit(
      tasks::translation({.data = folder.write("pairs.tsv", table), .val_data = "none"}, {.embedding = 4, .hidden = 4}),
      {.steps = 1, .out = folder / "run"});

  const data::Vocabulary target = ModelFile(folder / "run").translator_info().target;
  CHECK(target.decode(target.encode(line + " Ω")) == line + " Ω");
  CHECK(target.size() < 400);
  for (int64_t token = 0; token < target.size(); ++token) {
    const std::string piece = target.decode({token});
    for (const std::string& secret : secrets)
      CHECK_MESSAGE((piece.size() < 3 || secret.find(piece) == std::string::npos), piece);
  }
}

TEST_CASE("all of a very long line is translated") {
  const Folder folder;
  const tasks::Task task = tasks::translation(
      {.data = folder.write("pairs.tsv", parallel_text({"a", "b"}, {"x", "y"}, " "))}, {.embedding = 4, .hidden = 4});
  const Translator translator = tasks::translator_of(task, tasks::fit(task, {.steps = 1}).network);
  std::string line;
  for (int i = 0; i < 1500; ++i) line += "a b ";
  int64_t pieces = 0;
  translator.translate_all({line}, {}, [&](int64_t count) { pieces += count; });
  CHECK(pieces >= 3);
}

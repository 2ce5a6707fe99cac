// The commands, on text.
#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// English digits to Korean ones, as a table and as aligned files.
struct Digits : Folder {
  const std::string weights = *this / "run/model.safetensors";

  Digits() {
    const Words english{"One", "two", "three", "four", "five"}, korean{"하나", "둘", "셋", "넷", "다섯"};
    Random random;
    std::map<std::string, std::string> files;
    for (int line = 0; line < 600; ++line) {
      Words source(2 + random.below(4));
      Words target;
      for (std::string& word : source) {
        const int64_t digit = random.below(5);
        word = english[digit];
        target.push_back(korean[digit]);
      }
      files["pairs.tsv"] += data::join_words(source, false) + ".\t" + data::join_words(target, false) + ".\n";
      files["en"] += data::join_words(source, false) + ".\n";
      files["ko"] += data::join_words(target, false) + ".\n";
    }
    for (const auto& [name, text] : files) write(name, text);
  }

  Outcome train(const std::string& flags, Words data = {}) const {
    if (data.empty()) data = {"--data", *this / "pairs.tsv"};
    data.insert(data.end(), {"--out", *this / "run"});
    return run("train --model seq2seq --embedding 16 --hidden 48 --batch-size 32 --overwrite --json " + flags, data);
  }
  Outcome translate(const std::string& flags, const std::string& text) const {
    return run("translate " + flags, {"--weights", weights, write("input", text)});
  }
};

}  // namespace

TEST_CASE("a translator trains on pairs, and its file alone serves eval and translate") {
  const Digits digits;
  for (const std::string variant : {"", "--cell gru --layers 2 --bidirectional --words"}) {
    const auto trained = digits.train("--epochs 25 --learning-rate 0.01 --schedule cosine " + variant).json();
    CHECK(trained["val_sacrebleu"] > 90);
    const auto scored =
        run("eval --json --batch-size 7", {"--weights", digits.weights, "--data", digits / "pairs.tsv"}).json();
    CHECK((scored["samples"] == trained["val_samples"] && scored["sacrebleu"] == trained["val_sacrebleu"]));
    CHECK(scored["loss"].get<double>() == doctest::Approx(trained["val_loss"].get<double>()));
    for (const char* flags : {"", "--beam 4"})
      CHECK(digits.translate(flags, "two five One.\r\nfour three.").out == "둘 다섯 하나.\n넷 셋.\n");
  }
}

TEST_CASE("by its own recipe, a transformer learns the pairs, and gives its best translations with their scores") {
  const Digits digits;
  const auto trained = run("train --json --epochs 30 --layers 1 --prefix Korean:",
                           {"--data", digits / "pairs.tsv", "--out", digits / "run"})
                           .json();
  CHECK((trained["model"] == "transformer" && trained["val_sacrebleu"] > 90));
  const auto found = digits.translate("--best 3 --json", "two five One.").json();
  CHECK((found["translation"] == "둘 다섯 하나." && found["best"].size() == 3 &&
         found["best"][0]["score"] == found["score"]));
  CHECK((found["score"] < 0 && found["best"][1]["score"] < found["score"] &&
         found["best"][2]["score"] <= found["best"][1]["score"]));
  CHECK(digits.translate("--best 3 --json --prefix Korean:", "two five One.").json() == found);
  CHECK(digits.translate("--best 3 --json --prefix five", "two five One.").json() != found);
  CHECK(digits.translate("--best 2", "two five One.\nfour three.").out.starts_with("1\t-0."));
}

TEST_CASE("a transformer ends with the same bytes on other threads, under a budget, and after a stop") {
  const Digits digits;
  const auto weights = [&](const std::string& flags, const char* out) {
    run("train --json --resume --steps 12 --layers 2 --batch-tokens 300 " + flags,
        {"--data", digits / "pairs.tsv", "--out", digits / out})
        .json();
    return read_file(digits / out + "/model.safetensors");
  };
  weights("--time-limit 0s", "parts");
  CHECK(bool{weights("--threads 1", "whole") == weights("--threads 3 --memory-budget 1GiB", "parts")});
}

TEST_CASE("each input line gives exactly one output line, at any batch size") {
  const Digits digits;
  digits.train("--epochs 2 --learning-rate 0.01").json();
  std::string input = "two one.\n\n \nzebra ünknown\na\u2028b\rc\td\n";
  for (int i = 0; i < 3000; ++i) input += "three ";
  for (const std::string beam : {"--beam 1", "--beam 3"}) {
    const Outcome together = digits.translate(beam, input);
    const Words lines = data::split_lines(together.out, "output");
    REQUIRE(lines.size() == 6);
    CHECK((!lines[0].empty() && lines[1].empty() && lines[2].empty()));
    CHECK(digits.translate(beam + " --batch-size 1", input).out == together.out);
  }
  CHECK(digits.translate("", "").out.empty());
  CHECK(digits.translate("--json", "a \"b\"").json()["source"] == "a \"b\"");
}

TEST_CASE("a pipe's lines are translated as they come, and as a file's are") {
  const Digits digits;
  digits.train("--epochs 2 --learning-rate 0.01").json();
  const std::string translate = "'" SPOOL_PROGRAM "' translate --weights " + digits.weights;
  const auto in_folder = [&](const std::string& line) { return shell("cd " + digits.path() + " && " + line); };
  const std::string expected = in_folder(translate + " en").out;
  REQUIRE(expected.size() > 1000);
  CHECK(in_folder("dd bs=7 if=en | " + translate).out == expected);
  CHECK(in_folder("iconv -f UTF-8 -t UTF-16 en | " + translate).out == expected);
  CHECK(in_folder("tr '\\n' '\\r' <en | " + translate).out == expected);
  CHECK(in_folder("while cat en; do :; done | " + translate + " | head -n 1200").out == expected + expected);
  // The second line is written only once the first has its answer.
  CHECK(in_folder("{ head -n 1 en; until test -s out; do sleep 0.01; done; tail -n +2 en; } | " + translate +
                  " >out; cat out")
            .out == expected);
  CHECK_CONTAINS(in_folder("{ cat en; sleep 0.2; printf '\\351'; } | " + translate).err,
                 "standard input: line 601 is not UTF-8");
}

TEST_CASE("a translator's weights depend on neither threads nor the form of its data") {
  const Digits digits;
  const auto weights = [&](const std::string& flags, const Words& data = {}) {
    digits.train("--steps 25 --dropout 0.2 --bidirectional " + flags, data).json();
    return read_file(digits.weights);
  };
  const std::string first = weights("--threads 1 --loader-threads 1");
  CHECK((weights("--threads 2 --loader-threads 4") == first));
  CHECK((weights("--threads 5", {"--source", digits / "en", "--target", digits / "ko"}) == first));
  CHECK((weights("--seed 1") != first));
}

TEST_CASE("pairs that are left out are counted") {
  const Digits digits;
  const Outcome outcome =
      digits.train("--max-length 3", {"--data", digits.write("odd", "English\t한국어\na\tb\n\tc\nd e f g\th\n")});
  for (const char* part : {"taken as a header", "one side is empty: 1", "over 3 tokens (--max-length): 1", "1 samples"})
    CHECK_CONTAINS(outcome.err, part);
}

TEST_CASE("flags and files of the other kind of model are refused") {
  const Digits digits;
  digits.train("--steps 1").json();
  CHECK_CONTAINS(complaint("train --model seq2seq --image-size 32"), "--image-size is for the image models");
  CHECK_CONTAINS(complaint("train --model resnet20 --hidden 32"), "--hidden is for translators");
  CHECK_CONTAINS(complaint("train --model seq2seq --source a"), "--target");
  CHECK_CONTAINS(complaint("predict x.jpg --weights", {digits.weights}), "spool translate");
  CHECK_CONTAINS(complaint("train --data synthetic --hidden 8 --weights", {digits.weights}),
                 "decides the network's sizes");
  CHECK_CONTAINS(complaint("translate --weights", {digits.weights, digits.write("old", "caf\xe9")}),
                 "old: line 1 is not UTF-8");
}

TEST_CASE("with no data, a translator learns to reverse sentences") {
  CHECK(run("train --model seq2seq --embedding 32 --hidden 64 --num-words 14 --batch-size 32 --learning-rate 0.01 "
            "--schedule cosine --json")
            .json()["val_sacrebleu"] > 90);
}

TEST_CASE("the default translator has the benchmark's size and shapes") {
  const auto model = run("info --model seq2seq --json").json();
  CHECK(model["parameters"] == 11878720);
  CHECK(model["layers"][0]["output"] == nlohmann::json({1, 20, 256}));
  CHECK(model["layers"].back()["output"] == nlohmann::json({20, 8000}));
}

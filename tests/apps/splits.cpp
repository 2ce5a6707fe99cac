// Training learns, validation chooses, and the test is only reported.
#include <filesystem>
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

/// Noise in two classes: 60 pictures to train on, and 10 to test.
struct Noise : Folder {
  Noise() {
    for (int i = 0; i < 70; ++i)
      add_pictures(*this, detail::text(i < 60 ? "data/train/" : "data/test/", i % 2, "/", i, ".png"));
  }
  nlohmann::json train(const std::string& flags = "") const {
    return run("train --model resnet8 --image-size 8 --epochs 3 --overwrite --json " + flags,
               {"--data", *this / "data", "--out", *this / "run"})
        .json();
  }
  std::string scoring(const std::string& data = "data", const std::string& weights = "run") const {
    return "eval --json --mistakes all --weights " + *this / weights + " --data " + *this / data;
  }
};

}  // namespace

TEST_CASE("the test split changes no weights, and is what eval scores") {
  const Noise noise;
  const auto trained = noise.train();
  CHECK((trained["val_samples"] == 6 && trained["val_per_class"][0]["samples"] == 3 && trained["test_samples"] == 10));
  CHECK(run(noise.scoring()).json()["loss"] == trained["test_loss"]);
  for (const auto& [split, count] : {std::pair("train", 54), {"validation", 6}, {"test", 10}})
    CHECK(run(noise.scoring(), {"--split", split}).json()["samples"] == count);

  const std::string best = read_file(noise / "run/best.safetensors");
  fs::rename(noise / "data/test/0", noise / "moved");
  CHECK(noise.train()["test_samples"] == 5);
  CHECK(bool{read_file(noise / "run/best.safetensors") == best});
  CHECK(!noise.train("--val-data none").contains("val_loss"));
}

TEST_CASE("the same samples are held out for every seed, and eval scores only those") {
  const Noise noise;
  std::set<std::string> lists;
  for (const char* flags : {"--seed 1", "--seed 2"}) {
    noise.train(flags);
    lists.insert(read_file(noise / "run/samples.txt"));
  }
  CHECK(lists.size() == 1);

  fs::copy(noise / "run/best.safetensors", noise / "alone.safetensors");
  for (const char* weights : {"run", "alone.safetensors"})
    CHECK(run(noise.scoring("data/train", weights)).json()["samples"] == 6);
  fs::rename(noise / "data/train", noise / "moved");
  add_pictures(noise, "moved/0/new.png");
  CHECK(run(noise.scoring("moved")).json()["samples"] == 7);
}

TEST_CASE("samples that were trained on are scored only on request") {
  const Noise noise;
  noise.train("--val-data none");
  const std::string line = noise.scoring("data/train");
  CHECK(run(line + advice(complaint(line), "--split train")).json()["trained_on"] == 60);

  std::string pairs;
  for (int i = 0; i < 50; ++i) pairs += detail::text("word ", i, "\tWort ", i, "\n");
  const Words data{"--data", noise.write("pairs.tsv", pairs)};
  run("train --model seq2seq --hidden 4 --embedding 4 --json --out " + noise / "text", data).json();
  CHECK(run("eval --json --weights " + noise / "text", data).json()["samples"] == 5);
}

TEST_CASE("copies of a sample lie on one side, or are counted and left out of the score") {
  const Noise noise;
  fs::copy(noise / "data/train/0", noise / "data/test/0");
  for (int i = 1; i < 60; i += 2)
    fs::copy(noise / detail::text("data/train/1/", i, ".png"),
             noise / detail::text("data/train/1/copy of ", i, ".png"));
  const auto trained = noise.train();
  CHECK((trained["val_samples"] == 9 && trained["val_copies"] == 0 && trained["test_samples"] == 10 &&
         trained["test_copies"] == 30));
  const auto scored = run(noise.scoring()).json();
  CHECK((scored["samples"] == 10 && scored["copies"] == 30));
}

TEST_CASE("noise is used only when it is asked for, or nothing can be lost") {
  const Noise noise;
  noise.train();
  const std::string before = read_file(noise / "run/model.safetensors");
  for (const std::string line :
       {"eval --weights ", "train --steps 1 --weights ", "train --model resnet8 --overwrite --out "})
    CHECK_CONTAINS(complaint(line + noise / "run"), "--data synthetic");
  CHECK(bool{read_file(noise / "run/model.safetensors") == before});
  CHECK(run("eval --json --data synthetic --weights " + noise / "run").json()["samples"] > 0);
}

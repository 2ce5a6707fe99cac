// The commands on data and weights as people download them, and scores that must not mislead. Where a message gives
// advice, the test follows it.
#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/data/image.hpp>
#include <spool/tests/apps/colours.hpp>
#include <sstream>

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const std::string quick = "train --model resnet20 --image-size 8 --batch-size 4 --steps 1 --json ";

/// A trained model's tensors as another program would save them, without spool's metadata.
std::string foreign(const Colours& colours, const std::string& prefix = "") {
  TensorFile file;
  for (const auto& [name, tensor] : load_safetensors(colours.weights).tensors) file.tensors[prefix + name] = tensor;
  save_safetensors(colours / "foreign.safetensors", file);
  return colours / "foreign.safetensors";
}

}  // namespace

TEST_CASE("info reports how data is read, without training") {
  const Folder folder;
  add_pictures(folder, "d/train_images/a.png d/train_images/b.png d/train_images/c.png d/test_images/e.png");
  folder.write("d/train.csv", "id,label\na,cat\nb,dog\nc,dog\nlost,cat\n");
  const auto images = run("info --json --data " + folder / "d").json();
  CHECK((images["classes"] == Words{"cat", "dog"} && images["parts"][0]["counts"] == std::vector{1, 2}));
  const std::string text = run("info --data " + folder / "d").out;
  for (const char* part : {"train.csv, column 2 (label)", "line 5 (lost)", "test split has no labels"})
    CHECK_CONTAINS(text, part);
  folder.write("d/train.csv", "id,label\na,0\nb,1\nc,NaN\n");
  CHECK_CONTAINS(run("info --data " + folder / "d").out, "without a label, which are not used: 1");

  const std::string table = folder.write("t.csv", "score;en;de\n0.5;It is late.;Es ist spät.\n0.7;Hello!;Hallo!\n");
  const auto pairs = run("info --json --data " + table).json();
  CHECK((pairs["pairs"] == 2 && pairs["source_column"] == 2 && pairs["source_words"]["longest"] == 4));
  CHECK(pairs["examples"][0]["target"] == "Es ist spät.");
}

TEST_CASE("the advice on a layout in doubt works") {
  const Folder folder;
  const auto follow = [&](const std::string& data, const std::string& pattern) {
    const std::string given = "--data " + folder / data, more = advice(complaint(quick + given), pattern);
    return run(quick + (more.starts_with(" --data") ? "" : given) + more).json();
  };
  add_pictures(folder, "flat/train/a/1.png flat/train/b/2.png flat/val/3.png flat/val/4.png");
  CHECK(!follow("flat", "--val-data none").contains("val_loss"));
  CHECK_CONTAINS(complaint(quick + "--data " + folder / "flat"), "--label-file");
  CHECK(run(quick + "--data " + folder / "flat", {"--label-file", folder.write("list", "3.png b\n4.png a\n")})
            .json()["val_samples"] == 2);

  add_pictures(folder, "odd/learn/a/1.png odd/learn/b/2.png odd/val/a/3.png odd/val/b/4.png");
  CHECK(follow("odd", R"(--data \S+ --val-data \S+val)")["val_samples"] == 2);

  add_pictures(folder, "wide/train/a.png wide/train/b.png wide/train/c.png");
  folder.write("wide/train.csv", "id,colour,size\na,red,big\nb,red,small\nc,blue,small\n");
  CHECK(follow("wide", R"(--columns \d,\d)")["steps"] == 1);

  add_pictures(folder, "batches/p1/a.png batches/p1/b.png batches/p2/c.png batches/p2/d.png");
  folder.write("batches/labels.csv", "id,label\na,cat\nb,dog\nc,cat\nd,dog\n");
  CHECK(follow("batches", R"(--label-file \S+csv)")["steps"] == 1);
  CHECK(follow("batches", "--label-file none")["steps"] == 1);

  add_pictures(folder, "deep/summer/cat/1.png deep/summer/dog/2.png deep/winter/cat/3.png deep/winter/dog/4.png");
  CHECK(follow("deep", "--class-depth 2")["steps"] == 1);
  add_pictures(folder, "masked/images/1.png masked/masks/1.png");
  CHECK(follow("masked", R"(--class-depth \d)")["steps"] == 1);
  add_pictures(folder, "cells/a.png cells/b.png cells/c.png");
  folder.write("cells/labels.csv", "id,label\na,NA\nb,EU\nc,AS\n");
  CHECK(follow("cells", "--missing empty")["steps"] == 1);
  CHECK(follow("cells", "--missing NA")["steps"] == 1);
  folder.write("cells/labels.csv", "id,label\na,cat\nb,dog\nx,cat\ny,dog\nz,cat\n");
  CHECK(follow("cells", "--bad-files skip")["steps"] == 1);
  add_pictures(folder, "one/cats/1.png one/cats/2.png");
  CHECK_CONTAINS(complaint(quick + "--data " + folder / "one"), "one class");
}

TEST_CASE("weights from elsewhere load under other programs' prefixes, and score some of their classes") {
  const Colours colours;
  REQUIRE(colours.train("--epochs 6 --resize crop").status == 0);
  const std::string scoring = "eval --json --image-size 12 --data " + colours / "data";
  const auto own = run(scoring, {"--weights", colours.weights}).json();
  for (const char* prefix : {"module.", "_orig_mod.", "model._orig_mod."}) {
    const std::string weights = " --weights " + foreign(colours, prefix);
    const Outcome outcome = run(scoring + weights + advice(complaint(scoring + weights), R"(--model resnet20\b)"));
    CHECK(outcome.json()["loss"] == own["loss"]);
    CHECK_CONTAINS(outcome.err, "left out of its names");
  }
  const std::string weights = " --weights " + foreign(colours);
  CHECK(run(scoring + weights + advice(complaint(scoring + weights + " --model resnet56"), R"(--model resnet20\b)"))
            .status == 0);

  fs::remove_all(colours / "data/val/green");
  CHECK_CONTAINS(complaint(scoring + weights + " --model resnet20"), "--labels");
  const std::string names = colours.write("names.txt", "blue \"sky\"\ngreen\n빨강\n");
  const auto some = run(scoring + weights + " --model resnet20 --labels " + names).json();
  CHECK((some["samples"] == 8 && some["loss"] == run(scoring, {"--weights", colours.weights}).json()["loss"]));
}

TEST_CASE("choices are taken in any letter case") {
  const Folder folder;
  const std::string config = folder.write("c.yaml", "model: ResNet20\noptimizer: SGD\nschedule: Cosine\ndevice: CPU\n");
  CHECK(run("train --image-size 8 --batch-size 4 --steps 2 --json --config " + config).json()["loss"] ==
        run("train --image-size 8 --batch-size 4 --steps 2 --json --model resnet20 --optimizer sgd --schedule cosine")
            .json()["loss"]);
}

TEST_CASE("scores of uneven classes show each class") {
  const Folder folder;
  for (int i = 0; i < 42; ++i) add_pictures(folder, detail::text("d/", i < 40 ? "many/" : "rare/", i, ".png"));
  const Outcome trained = run(quick + "--data " + folder / "d" + " --out " + folder / "run");
  CHECK_CONTAINS(trained.err, "many (40), rare (2)");
  const auto classes = trained.json()["val_per_class"];
  CHECK((classes[0]["samples"] == 4 && classes[1]["samples"] == 1));

  const std::string scoring = "eval --split train --weights " + folder / "run" + " --data " + folder / "d";
  const std::string text = run(scoring).out;
  CHECK((text.find("top5") == std::string::npos && text.find("recall") != std::string::npos));
  const auto all = run(scoring + " --json --mistakes all").json();
  CHECK(std::ssize(all["mistakes"]) == std::lround(37 * (1 - all["accuracy"].get<double>())));
  CHECK(run(scoring + " --json --mistakes 1").json()["mistakes"].size() == 1);
}

TEST_CASE("predict takes folders and odd names, and its table stays text") {
  const Folder folder;
  add_pictures(folder, "d/=1+1/a.png d/@b,\"c\"/b.png d/@b,\"c\"/deep/c.png [pic]");
  REQUIRE(run(quick + "--data " + folder / "d", {"--out", folder / "run"}).status == 0);
  const std::string predict = detail::text("cd ", folder.path(), " && ", SPOOL_PROGRAM, " predict --weights run ");
  const std::string table = shell(predict + "--csv --top 2 d").out;
  CHECK(table.starts_with("file,label,probability,label_2,probability_2\n\"d/=1+1/a.png\","));
  CHECK(std::count(table.begin(), table.end(), '\n') == 4);
  for (const char* cell : {R"(,"'=1+1",)", R"(,"'@b,""c""",)"}) CHECK_CONTAINS(table, cell);
  const auto odd = shell(predict + "--json --top 1 '[pic]'").json();
  CHECK((odd["file"] == "[pic]" && odd["top"].size() == 1));
  folder.write("bad/a.png", "no picture");
  const Outcome none = shell(predict + "--bad-files skip bad");
  CHECK(none.status == 2);
  CHECK_CONTAINS(none.err, "none of the images");
}

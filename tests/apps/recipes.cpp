// The flags of a recipe, and the commands that compare runs and size a machine.
#include <csignal>
#include <set>
#include <spool/core/math.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/tests/apps/colours.hpp>
#include <sstream>

using namespace spool;
using namespace spool::test;
using Json = nlohmann::json;

namespace {

const std::string recipe =
    " --augment crop,flip,trivial,erase --crop-scale 0.5,1 --mixup 0.2 --cutmix 1 --class-weights balanced --ema 0.7 "
    "--patience 9";

std::string line_for(const Colours& colours, const std::string& out, const std::string& flags) {
  return "train --model resnet20 --image-size 12 --batch-size 8 --json --data " + colours / "data" + " --out " +
         colours / out + " " + flags;
}

std::string weights_of(const Colours& colours, const std::string& out) {
  return read_file(colours / out + "/model.safetensors");
}

std::vector<Json> objects_in(const std::string& text) {
  std::vector<Json> objects;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) objects.push_back(Json::parse(line));
  return objects;
}

}  // namespace

TEST_CASE("each flag of a recipe changes the weights, and crop,flip is the standard") {
  const Colours colours;
  std::set<std::string> seen;
  for (const std::string flags : {"--augment standard", "--augment crop", "--augment flip", "--augment none",
                                  "--augment trivial", "--augment erase", "--augment crop --crop-scale 0.5",
                                  "--augment crop --crop-scale 0.5,0.6", "--mixup 1", "--cutmix 1", "--ema 0.5"}) {
    run(line_for(colours, "run", "--overwrite --steps 2 " + flags)).json();
    CHECK_MESSAGE(seen.insert(weights_of(colours, "run")).second, flags);
  }
  run(line_for(colours, "run", "--overwrite --steps 2 --augment Flip,crop")).json();
  CHECK(!seen.insert(weights_of(colours, "run")).second);
  for (const auto& [flags, part] :
       std::map<std::string, std::string>{{"--augment none,flip", "no other choice"},
                                          {"--augment flip --crop-scale 0.5", "needs --augment crop"},
                                          {"--augment crop --crop-scale 1,0.5", "the least area and the most"},
                                          {"--ema 1", "--ema must be"},
                                          {"--patience 2 --val-data none", "--patience needs validation"}})
    CHECK_CONTAINS(complaint(line_for(colours, "bad", flags)), part);
}

TEST_CASE("a recipe ends with the same bytes after a kill, on other threads, and on workers") {
  const Colours colours;
  const Json whole = run(line_for(colours, "whole", "--epochs 4" + recipe)).json();
  CHECK(run("eval --json --weights " + colours / "whole/model.safetensors --data " + colours / "data").json()["loss"] ==
        whole["val_loss"]);
  Process killed(line_for(colours, "killed", "--epochs 4 --checkpoint-every 3 --report-every 1" + recipe));
  REQUIRE(killed.wait_for_message("step 8/"));
  killed.send(SIGKILL);
  killed.finish();
  const Json resumed = run("train --json --resume --threads 3 --loader-threads 3 --out " + colours / "killed").json();
  CHECK((resumed["best_epoch"] == whole["best_epoch"] && resumed["epoch_loss"] == whole["epoch_loss"]));
  CHECK(bool{weights_of(colours, "whole") == weights_of(colours, "killed")});
  CHECK(bool{read_file(colours / "whole/best.safetensors") == read_file(colours / "killed/best.safetensors")});
#ifdef SPOOL_WORKERS
  CHECK(run(line_for(colours, "two", "--workers 2 --epochs 2" + recipe)).json()["workers_agree"] == true);
  for (const char* epochs : {"1", "2"})
    run(line_for(colours, "parts", "--workers 2 --resume" + recipe), {"--epochs", epochs}).json();
  CHECK(bool{weights_of(colours, "two") == weights_of(colours, "parts")});
#endif
}

TEST_CASE("balanced class weights make each class count the same") {
  const Folder folder;
  const std::string grey = encode(Tensor::full({8, 8, 3}, 99).to(DType::uint8), "png");
  for (int i = 0; i < 20; ++i) folder.write((i < 18 ? "many/" : "few/") + std::to_string(i) + ".png", grey);
  const auto loss = [&](const std::string& weights) -> double {
    return run("train --model resnet20 --image-size 8 --augment none --epochs 40 --learning-rate 0.03 --schedule "
               "cosine --json --class-weights " +
                   weights + " --data",
               {folder.path()})
        .json()["loss"];
  };
  CHECK(loss("balanced") == doctest::Approx(std::log(2)).epsilon(0.01));  // the pictures tell nothing
  const auto first_loss = [&](const std::string& flags) -> double {
    return run("train --model resnet20 --image-size 8 --augment none --steps 1 --class-weights balanced --json " +
                   flags + " --data",
               {folder.path()})
        .json()["loss"];
  };
  CHECK(first_loss("--batch-size 2 --accumulate 10") == doctest::Approx(first_loss("--batch-size 20")).epsilon(1e-4));
  CHECK(loss("none") == doctest::Approx(-0.9 * std::log(0.9) - 0.1 * std::log(0.1)).epsilon(0.02));
}

TEST_CASE("patience ends a run, which stays ended until it gets more") {
  const Colours colours;
  const std::string flags = "--epochs 9 --learning-rate 0 --norm-momentum 0 --resume --patience ";
  for (const int patience : {2, 2, 3}) {
    const Json result = run(line_for(colours, "run", flags + std::to_string(patience))).json();
    CHECK((result["steps"] == 5 * (1 + patience) && result["finished"] == true && result["best_epoch"] == 1));
  }
  const std::string text = run("train --resume --out " + colours / "run").out;
  for (const char* part : {"--patience has ended the run", "mean loss", "best.safetensors, from epoch 1"})
    CHECK_CONTAINS(text, part);
}

TEST_CASE("--split-seed keeps one validation set across seeds") {
  const Colours colours;
  run(line_for(colours, "run", "--steps 1 --val-split 0.3 --seed 1 --split-seed 7")).json();
  const auto left_out = [&](const std::string& flags) {
    return run("eval --json --val-split 0.3 --weights " + colours.weights + " --data " + colours / "data " + flags)
        .json()["copies"];
  };
  CHECK(left_out("--seed 2 --split-seed 7") == 0);
  CHECK(left_out("--seed 7") == 0);
  CHECK(left_out("--seed 1") > 0);
}

TEST_CASE("compare gives the settings that differ, the best scores, and one picture") {
  const Colours colours;
  const std::string odd = "<b>&한";
  const Json first = run(line_for(colours, "a", "--epochs 3 --learning-rate 1e-3")).json();
  run(line_for(colours, odd, "--epochs 3 --learning-rate 0.001 --mixup 0.2")).json();
  const Words runs{colours / "a", colours / odd};
  const std::vector<Json> rows = objects_in(run("compare --json --out " + colours / "both.svg", runs).out);
  REQUIRE(rows.size() == 2);
  CHECK((rows[0]["settings"].empty() && rows[1]["settings"] == Json{{"mixup", "0.2"}}));
  CHECK(rows[0]["best_epoch"] == first["best_epoch"]);
  CHECK(rows[0]["val_loss"] == run("eval --json --weights " + colours / "a --data " + colours / "data").json()["loss"]);
  CHECK_CONTAINS(run("compare", runs).out, "--mixup");
  const std::string picture = read_file(colours / "both.svg");
  for (const char* part : {"&#60;b&#62;&#38;한", ">epoch<", "Learning rate", "Accuracy"}) CHECK_CONTAINS(picture, part);
  std::filesystem::remove(colours / "data/val/green/34.png");
  const Json other = run("train --resume --json --epochs 4 --learning-rate 1 --out " + colours / "a").json();
  CHECK((other["best_epoch"] == 4 && run("compare --json", {colours / "a"}).json()["best_epoch"] == 4));  // chosen anew
  CHECK_CONTAINS(complaint("compare", {colours / "data"}), "it has no metrics.jsonl");
  CHECK_CONTAINS(complaint("compare --out a.png", runs), "must end in .svg");
}

TEST_CASE("bench takes lists, says what it measured, and goes on after a batch that does not fit") {
  const std::string line =
      "bench --steps 3 --image-size 8 --model resnet20,resnet32 --batch-size=2,4 --precision fp32,bf16";
  const std::vector<Json> rows = objects_in(run(line + " --json").out);
  REQUIRE(rows.size() == 8);
  CHECK((rows[5]["model"] == "resnet32" && rows[5]["batch_size"] == 2 && rows[5]["precision"] == "bf16"));
  CHECK((rows[0]["image_size"] == 8 && rows[0]["optimizer"] == "adam" && rows[0]["data"] == "synthetic" &&
         rows[0]["gpu"].is_null()));
  CHECK((rows[0]["fastest_step_seconds"] <= rows[0]["step_seconds"] && rows[0]["spread"] > 0 &&
         rows[0]["processor"].is_string()));
  const Outcome table = run("bench --steps 1 --model resnet20 --batch-size 900000,2");
  CHECK(table.status == 2);
  for (const char* part : {"samples/s", "900000     failed", "resnet20  fp32            2"})
    CHECK_CONTAINS(table.out, part);
}

TEST_CASE("each command's help has an example, and only the flags that apply") {
  for (const std::string command : {"train", "eval", "predict", "translate", "export", "compare", "bench", "info",
                                    "check", "compat", "compat slim_train"})
    CHECK_CONTAINS(run(command + " --help").out, "Example: spool " + command);
  const auto lacks = [](const std::string& line, const char* word) {
    return run(line + " --help").out.find(word) == std::string::npos;
  };
  CHECK((lacks("translate", "resnet") && lacks("train --model seq2seq", "--augment") && !lacks("train", "--augment")));
}

TEST_CASE("a translator writes its targets as they stand, and eval scores it as sacreBLEU does") {
  const Folder folder;
  const Words targets{"Tom zahlt 1.250\u00a0€ in Köln.", "서울에서 Mary를 만났어요, 정말로 !",
                      "iPhone ▁ <unk> is OK now"};
  std::string pairs;
  for (int i = 0; i < 30; ++i) pairs += Words{"Tom pays.", "tom pays.", "Who?"}[i % 3] + "\t" + targets[i % 3] + "\n";
  const std::string data = folder.write("pairs.tsv", pairs);
  run("train --model seq2seq --hidden 48 --embedding 24 --learning-rate 0.02 "
      "--epochs 60 --json --data",
      {data, "--out", folder / "run"})
      .json();
  const std::string weights = " --weights " + folder / "run";
  CHECK(run("translate" + weights, {folder.write("in.txt", "Tom pays.\ntom pays.\nWho?\n")}).out ==
        targets[0] + "\n" + targets[1] + "\n" + targets[2] + "\n");
  const Json scores = run("eval --json --split train --data " + data + weights).json();
  for (const char* score : {"sacrebleu", "chrf"}) CHECK(scores[score].get<double>() == doctest::Approx(100));
  for (const char* part : {"sacrebleu 100.00", "sacrebleu: nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|"})
    CHECK_CONTAINS(run("eval --split train" + weights, {"--data", data}).out, part);
}

// Which files a run may replace and when, and the folders around it.
#include <csignal>
#include <filesystem>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const std::string brief_run = "train --model resnet20 --image-size 8 --batch-size 2 --report-every 1 --json ",
                  noise_run = brief_run + "--data synthetic ";

/// By their names, without the hidden ones.
std::map<std::string, std::string> contents_of(const std::string& folder) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (const std::string name = entry.path().filename(); name[0] != '.') contents[name] = read_file(entry.path());
  }
  return contents;
}

int64_t count_lines(const std::string& text) { return std::count(text.begin(), text.end(), '\n'); }

}  // namespace

TEST_CASE("--overwrite keeps the earlier run until the new one has something to save") {
  const Colours colours;
  colours.train("--epochs 2").json();
  const auto before = contents_of(colours / "run");
  CHECK(colours.train("--overwrite --optimizer sgd --learning-rate 1e30").status == 1);
  fs::copy(colours / "data", colours / "good", fs::copy_options::recursive);
  for (const auto& entry : fs::recursive_directory_iterator(colours / "data/train")) {
    if (entry.is_regular_file()) fs::resize_file(entry.path(), 3);
  }
  CHECK(colours.train("--overwrite").status == 2);
  CHECK(bool{contents_of(colours / "run") == before});

  const std::string line = noise_run + "--steps 20 --seed 1 --out ";
  run(line + colours / "fresh").json();
  run(line + colours / "run --overwrite").json();
  const auto fresh = contents_of(colours / "fresh"), replaced = contents_of(colours / "run");
  CHECK((replaced.size() == fresh.size() && !replaced.contains("samples.txt") &&
         count_lines(replaced.at("metrics.jsonl")) == 20));
  for (const char* name : {"model.safetensors", "config.yaml"}) CHECK(bool{replaced.at(name) == fresh.at(name)});
}

TEST_CASE("after a killed --overwrite, --resume continues the new run") {
  const Folder folder;
  run(noise_run + "--steps 1 --out " + folder.path()).json();
  Process second(noise_run + "--steps 99999 --seed 1 --overwrite --out " + folder.path());
  REQUIRE(second.wait_for_message("step 3/"));
  second.send(SIGKILL);
  second.finish();
  CHECK(run("train --resume --steps 4 --seed 1 --json --out " + folder.path()).json()["steps"] == 4);
}

TEST_CASE("the user's curves.svg stays, and spool's own follows the run") {
  const Folder folder;
  const std::string mine = "<svg xmlns='http://www.w3.org/2000/svg' width='5'/>",
                    path = folder.write("curves.svg", mine);
  for (const char* flags : {"--steps 2", "--steps 2 --overwrite", "--steps 3 --resume"}) {
    CHECK_CONTAINS(run(noise_run + flags, {"--out", folder.path()}).err, "curves.svg is yours");
    CHECK(read_file(path) == mine);
  }
  fs::remove(path);
  run(noise_run + "--steps 2 --overwrite --out " + folder.path()).json();
  const std::string first = read_file(path);
  run(noise_run + "--steps 4 --resume --out " + folder.path()).json();
  CHECK(read_file(path).size() > first.size());
}

TEST_CASE("a run among the class folders is no class") {
  const Colours colours;
  for (const char* out : {"data/train/runs/1", "data/train/runs/2", "data/val/run", "data/runs/1", "data/runs/2"})
    CHECK(run(brief_run + "--steps 1", {"--data", colours / "data", "--out", colours / out})
              .json()["val_per_class"]
              .size() == 3);
}

TEST_CASE("a config that spool wrote follows the run, even when it is given as --config") {
  const Colours colours;
  colours.train("--epochs 1").json();
  const std::string resume = "train --resume --json --out " + colours / "run";
  CHECK(run(resume + " --epochs 3 --time-limit 0s --config " + colours / "run/config.yaml").json()["steps"] == 6);
  CHECK(run(resume).json()["steps"] == 15);
}

TEST_CASE("a path that is not UTF-8 is read back from the config") {
  const Colours colours;
  fs::rename(colours / "data", colours /
                                   "donn\xe9"
                                   "es");
  run(brief_run + "--steps 1", {"--data",
                                colours / "donn\xe9"
                                          "es",
                                "--out", colours / "run"})
      .json();
  CHECK(run("train --resume --steps 2 --json --out " + colours / "run").json()["val_samples"] == 12);
}

TEST_CASE("with other validation data of the same size and names, the best weights are chosen anew") {
  const Colours colours;
  colours.train("--epochs 6 --resume").json();
  fs::rename(colours / "data/val", colours / "moved");
  const std::string more = "--resume --val-data " + colours / "moved --epochs ", changed = "validation has changed";
  CHECK(colours.train(more + "7").err.find(changed) == std::string::npos);
  for (const auto& entry : fs::directory_iterator(colours / "moved/green"))
    fs::copy_file(colours / "moved/빨강/35.png", entry.path(), fs::copy_options::overwrite_existing);
  CHECK_CONTAINS(colours.train(more + "8").err, changed);
  CHECK(bool{read_file(colours / "run/best.safetensors") == read_file(colours.weights)});
}

TEST_CASE("a folder that is deleted or emptied in mid-run gets all its files again") {
  const Folder folder;
  for (const std::string clear : {"rm -r run", "rm run/*"}) {
    Process process(noise_run + "--val-split 0.1 --epochs 9999 --overwrite --out " + folder / "run");
    REQUIRE(process.wait_for_message("step 50/"));
    process.send(SIGSTOP);
    REQUIRE(shell("cd " + folder.path() + " && " + clear).status == 0);
    process.send(SIGCONT);
    REQUIRE(process.wait_for_message("step 140/"));
    CHECK_CONTAINS(complaint(noise_run + "--resume --out " + folder / "run"), "another run is writing");
    process.send(SIGTERM);
    const int steps = nlohmann::json::parse(process.finish().out)["steps"];
    const auto contents = contents_of(folder / "run");
    CHECK((contents.size() == 7 && contents.at("metrics.jsonl").starts_with("{\"step\":1,")));
    CHECK(run("train --resume --time-limit 0s --json --out " + folder / "run").json()["steps"] == steps + 1);
  }
}

TEST_CASE("no library is loaded from the working folder") {
  const Folder folder;
  for (const char* name : {"libz.so.1", "libstdc++.so.6", "libm.so.6", "libfmt.so.9"}) folder.write(name, "no library");
  CHECK_CONTAINS(shell("cd " + folder.path() + " && env -u LD_LIBRARY_PATH '" SPOOL_PROGRAM "' --version").out,
                 "spool ");
}

TEST_CASE("control characters in the names of classes and files do not reach the terminal") {
  const Colours colours;
  const std::string odd = "a\033]0;x\a\nb\xc2\x9b", shown = "a\\u001b]0;x\\u0007\\nb\\u009b";
  for (const std::string part : {"data/train/", "data/val/"})
    fs::rename(colours / part + "green", colours / part + odd);
  const std::string image = colours / "data/val/" + odd + "/34.png";
  const Words weights{"--weights", colours.weights};
  const auto check_shown = [&](const std::string& text) {
    CHECK_CONTAINS(text, shown);
    CHECK((text.find_first_of("\033\a") == std::string::npos && text.find("\nb\\u009b") == std::string::npos));
  };
  check_shown(colours.train("--steps 1").err);
  check_shown(run("predict", {"--weights", colours.weights, image}).out);
  check_shown(run("eval --confusion --mistakes --data " + colours / "data", weights).out);
  CHECK(run("predict --json", {"--weights", colours.weights, image}).json()["file"] == image);
  fs::resize_file(image, 3);
  check_shown(complaint("eval --data " + colours / "data", weights));
  check_shown(run("eval --bad-files skip --data " + colours / "data", weights).err);
}

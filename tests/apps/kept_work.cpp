// A run is saved, its folder never stands for stale weights, and no output replaces someone else's file.
#include <csignal>
#include <filesystem>
#include <set>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

TEST_CASE("a run on real data is saved in a new folder under runs/") {
  const Colours colours;
  const std::string line = "cd " + colours.path() + " && '" SPOOL_PROGRAM "' train --model resnet8 --steps 1 --json ";
  for (const char* weights : {"runs/data/model.safetensors", "runs/data-2/model.safetensors"})
    CHECK((shell(line + "--data data/").json()["weights"] == weights && fs::exists(colours / weights)));
  for (const char* flags : {"--data data --no-save", ""}) CHECK(!shell(line + flags).json().contains("weights"));
}

TEST_CASE("a run that stops validating no longer stands for its old best weights or scores") {
  const Colours colours;
  colours.train("--epochs 1").json();
  const auto resumed = colours.train("--epochs 3 --resume --val-data none").json();
  CHECK((!resumed.contains("val_loss") && !resumed.contains("best_weights")));
  CHECK(run("eval --json --data " + colours / "data --weights " + colours / "run").json() ==
        run("eval --json --data " + colours / "data --weights " + colours.weights).json());
}

TEST_CASE("after a kill at any point of --overwrite, the best weights belong to the run of the checkpoint") {
  const Colours colours;
  for (const char* moment : {"checkpoint.trial", "checkpoint.safetensors.partial", "model.safetensors.partial"}) {
    colours.train("--epochs 1 --overwrite").json();
    const std::string checkpoint = read_file(colours / "run/checkpoint.safetensors"),
                      best = read_file(colours / "run/best.safetensors");
    Process second("train --model resnet56 --image-size 12 --batch-size 1 --overwrite --checkpoint-every 1",
                   colours.places());
    second.wait_until([&] { return fs::exists(colours / "run/" + moment); });
    second.send(SIGKILL);
    second.finish();
    const auto is_old = [&](const char* name, const std::string& old) {
      return fs::exists(colours / name) && read_file(colours / name) == old;
    };
    CHECK((is_old("run/checkpoint.safetensors", checkpoint) || !is_old("run/best.safetensors", best)));
  }
}

TEST_CASE("export and compare replace only their own files, unless told to, and never an input") {
  const Colours colours;
  colours.train("--steps 1").json();
  for (const auto& [command, name] : {std::pair("export --weights ", "mine.onnx"), {"compare ", "mine.svg"}}) {
    const std::string line = command + colours / "run --out " + colours.write(name, "my own work");
    CHECK(run(line + advice(complaint(line), "--overwrite")).status == 0);
    CHECK((run(line).status == 0 && read_file(colours / name) != "my own work"));
  }
  fs::create_symlink(colours / "mine.onnx", colours / "link.onnx");
  CHECK_CONTAINS(complaint("export --overwrite --model " + colours / "mine.onnx --out " + colours / "link.onnx"),
                 "inputs");
  CHECK_CONTAINS(complaint("compare --overwrite " + colours / "run --out " + colours / "run/curves.svg"), "inputs");
}

TEST_CASE("a saved file keeps its mode, and is never written through a link") {
  const Colours colours;
  colours.train("--epochs 1").json();
  const fs::perms mine = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(colours.weights, mine);
  fs::create_symlink(colours.write("other", "someone's"), colours.weights + ".partial");
  colours.train("--epochs 2 --resume").json();
  CHECK((fs::status(colours.weights).permissions() == mine && read_file(colours / "other") == "someone's"));
}

TEST_CASE("the curves are not drawn anew after each of many tiny epochs") {
  const Folder folder;
  add_pictures(folder, "data/a/1.png data/b/2.png");
  Process process("train --model resnet8 --image-size 8 --epochs 300",
                  {"--data", folder / "data", "--out", folder / "run"});
  std::set<uintmax_t> sizes;
  std::error_code absent;
  process.wait_until([&] { return sizes.insert(fs::file_size(folder / "run/curves.svg", absent)), false; });
  CHECK((process.finish().status == 0 && sizes.size() < 100));
}

// apps/examples/own_program.cpp: a network of the user's own gets every command.
#include <csignal>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

namespace {

const std::string own_program = "'" SPOOL_EXAMPLES "/own_program' ";

Outcome own(const Folder& folder, const std::string& line) {
  return shell("cd " + folder.path() + " && " + own_program + line);
}

}  // namespace

TEST_CASE("a model of one's own trains, and eval, predict, bench and info work on it") {
  const Colours colours;
  const auto trained =
      own(colours, "train --model small_cnn --data data --batch-size 8 --epochs 12 --out run --json").json();
  CHECK((trained["model"] == "small_cnn" && trained["val_accuracy"] == 1));
  CHECK(own(colours, "eval --weights run/model.safetensors --data data --json").json()["loss"] == trained["val_loss"]);
  CHECK(own(colours, "predict --weights run/best.safetensors data/val/green/34.png --json").json()["top"][0]["label"] ==
        "green");
  CHECK(own(colours, "bench --model small_cnn --steps 1 --json").json()["batch_size"] == 128);
  CHECK(own(colours, "info --weights run/model.safetensors --json").json()["parameters"] == trained["parameters"]);
  CHECK_CONTAINS(own(colours, "info").out, "small_cnn");
  CHECK_CONTAINS(own(colours, "train --help").out, "small_cnn");
  CHECK(own(colours, "train --weights run --data data --freeze backbone --json").json()["finished"] == true);
  CHECK_CONTAINS(complaint("eval --data synthetic --weights", {colours.weights}),
                 "image_model_of<YourNetwork>(\"small_cnn\")");
}

TEST_CASE("a model of one's own ends with the same bytes after a kill, or under a budget") {
  const Folder folder;
  const std::string line = "train --model small_cnn --data synthetic --batch-size 64 --steps 12 --json --resume --out ";
  own(folder, line + "whole").json();
  const auto same_as_whole = [&](const std::string& name) {
    return read_file(folder / "whole/model.safetensors") == read_file(folder / name + "/model.safetensors");
  };

  Process killed(
      {"sh", "-c", "exec " + own_program + line + folder / "killed" + " --checkpoint-every 2 --report-every 1"});
  REQUIRE(killed.wait_for_message("step 4/"));
  killed.send(SIGKILL);
  CHECK(killed.finish().status == -1);
  CHECK_CONTAINS(own(folder, line + "killed").err, "resuming after");
  CHECK(same_as_whole("killed"));

  const std::string refusal = own(folder, line + "bound --memory-budget 1MiB").err, advice = "Use --memory-budget ";
  const int least = std::stoi(refusal.substr(refusal.find(advice) + advice.size()));
  CHECK_CONTAINS(own(folder, line + "bound --memory-budget " + std::to_string(least) + "MiB").err, "memory budget: ");
  CHECK(same_as_whole("bound"));
}

#ifdef SPOOL_WORKERS
TEST_CASE("a program of one's own starts itself as workers") {
  const auto result = own(Folder(), "train --model small_cnn --batch-size 8 --steps 3 --workers 2 --json").json();
  CHECK((result["workers"] == 2 && result["workers_agree"] == true));
}
#endif

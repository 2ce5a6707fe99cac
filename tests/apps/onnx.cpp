// The commands on a network that comes as an ONNX file.
#include <csignal>
#include <filesystem>
#include <spool/inference/classifier.hpp>
#include <spool/tests/apps/colours.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// small_cnn, with the ten classes of synthetic data.
struct Exported : Colours {
  const std::string file = *this / "net.onnx";

  Exported() {
    const std::string program = " && '" SPOOL_EXAMPLES "/own_program' ";
    const Outcome made =
        shell("cd " + path() + program + "train --model small_cnn --data synthetic --steps 1 --out own" + program +
              "export --weights own --out net.onnx");
    REQUIRE_MESSAGE(made.status == 0, made.err);
  }

  std::string line(const std::string& out, const std::string& flags = "") const {
    return "train --json --batch-size 8 --epochs 12 --model " + file + " --data " + *this / "data" + " --out " +
           *this / out + " " + flags;
  }
};

}  // namespace

TEST_CASE("an ONNX file trains with a new head, and the result needs it no longer") {
  const Exported exported;
  CHECK(run("bench --steps 1 --json --model", {exported.file}).json()["model"] == "onnx");
  CHECK_CONTAINS(run("info --model", {exported.file}).out, "parameters");
  const auto trained = run(exported.line("run")).json();
  CHECK(trained["val_accuracy"] == 1);
  CHECK(run(exported.line("head", "--freeze backbone --precision bf16")).json()["finished"] == true);

  std::filesystem::remove(exported.file);
  const std::string again = exported / "again.onnx", picture = exported / "data/val/green/34.png";
  CHECK(run("export --json --weights", {exported.weights, "--out", again}).json()["classes"] == 3);
  for (const Words& source : {Words{"--weights", exported.weights}, Words{"--model", again}}) {
    CHECK(run("eval --json --data " + exported / "data", source).json()["loss"] == trained["val_loss"]);
    CHECK(run("predict --json " + picture, source).json()["top"][0]["label"] == "green");
    CHECK(Classifier(source[1]).classify_file(picture).at(0).label == "green");
  }
}

TEST_CASE("an ONNX file's run ends with the same bytes after a kill, on other threads, or under a budget") {
  const Exported exported;
  run(exported.line("run")).json();
  const auto same = [&](const std::string& name) {
    return read_file(exported.weights) == read_file(exported / name + "/model.safetensors");
  };
  Process killed(exported.line("killed", "--checkpoint-every 2 --report-every 1"));
  REQUIRE(killed.wait_for_message("step 4/"));
  killed.send(SIGKILL);
  killed.finish();
  CHECK_CONTAINS(run(exported.line("killed", "--resume --threads 3")).err, "resuming after");
  CHECK(same("killed"));
  run(exported.line("budget", "--memory-budget 1GiB")).json();
  CHECK(same("budget"));
#ifdef SPOOL_WORKERS
  CHECK(run(exported.line("two", "--workers 2")).json()["workers_agree"] == true);
#endif
}

TEST_CASE("export refuses what it cannot write, and --model what is no graph") {
  const Folder folder;
  run("train --model seq2seq --data synthetic --hidden 8 --embedding 8 --steps 1 --json --out", {folder / "text"})
      .json();
  CHECK_CONTAINS(complaint("export --weights", {folder / "text", "--out", folder / "a.onnx"}), "holds a seq2seq");
  CHECK_CONTAINS(complaint("export --weights", {folder / "text", "--out", folder / "a.pb"}), "ends in .onnx");
  CHECK_CONTAINS(complaint("train --model", {folder / "missing.onnx"}), "missing.onnx");
  CHECK_CONTAINS(complaint("train --model", {folder.write("empty.onnx", "")}), "empty.onnx");
}

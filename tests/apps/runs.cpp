// A run's folder: checkpoints, resuming, signals, and what goes wrong with disks.
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <spool/core/io/safetensors.hpp>
#include <spool/tests/apps/colours.hpp>
#include <sstream>
#include <thread>
#include <utility>

using namespace spool;
using namespace spool::test;
namespace fs = std::filesystem;

namespace {

const std::string small_run = "train --model resnet20 --image-size 8 --batch-size 2 --json --data synthetic ";

int64_t saved_step(const std::string& folder) {
  const std::string path = folder + "/checkpoint.safetensors";
  return fs::exists(path) ? load_safetensors(path).tensors.at("step/value").to_vector<int64_t>()[0] : 0;
}

/// The records, without what depends on the clock or the machine.
std::string exact_metrics(const std::string& folder) {
  std::istringstream lines(read_file(folder + "/metrics.jsonl"));
  std::string exact;
  for (std::string line; std::getline(lines, line);) {
    nlohmann::json record = nlohmann::json::parse(line);
    for (const char* key :
         {"time", "samples_per_second", "data_wait_share", "rss_mib", "peak_tensor_mib", "cpu_percent"})
      record.erase(key);
    exact += record.dump() + "\n";
  }
  return exact;
}

void check_same_run(const std::string& a, const std::string& b) {
  for (const std::string file : {"/model.safetensors", "/best.safetensors"})
    CHECK_MESSAGE(bool{fs::exists(a + file) && read_file(a + file) == read_file(b + file)}, file);
  CHECK(exact_metrics(a) == exact_metrics(b));
}

/// Kills a run 20 times, each time at a random moment after a random step or in a save.
void check_survives_kills(const Folder& folder, const std::string& line, const std::string& data) {
  const auto start = [&](const char* name) {
    return Process(line + " --resume --checkpoint-every 2 --report-every 1 --json",
                   {"--data", data, "--out", folder / name});
  };
  const auto whole = start("whole").finish().json();
  Random random(5);
  int in_a_save = 0;
  for (int kill = 0; kill < 20; ++kill) {
    const fs::path partial =
        folder / (kill % 8 == 3 ? "killed/model.safetensors.partial" : "killed/checkpoint.safetensors.partial");
    const int64_t step = saved_step(folder / "killed") + 1 + random.below(4);
    fs::remove(partial);
    Process process = start("killed");
    if (kill % 4 == 3) {
      process.wait_until([&] { return fs::exists(partial); });
    } else {
      if (kill % 8 != 0) process.wait_for_message("step " + std::to_string(step) + "/");
      std::this_thread::sleep_for(std::chrono::microseconds(random.below(10000)));
    }
    process.send(SIGKILL);
    REQUIRE(process.finish().status == -1);
    in_a_save += fs::exists(partial) ? 1 : 0;
  }
  CHECK(in_a_save > 0);
  CHECK(saved_step(folder / "killed") >= 10);
  for (int again = 0; again < 2; ++again) {  // a finished run only reports
    const auto killed = start("killed").finish().json();
    CHECK((killed["finished"] && killed["loss"] == whole["loss"] && killed["val_loss"] == whole["val_loss"]));
    check_same_run(folder / "whole", folder / "killed");
  }
}

}  // namespace

TEST_CASE("killed 20 times, a run on images ends with the same files") {
  const Colours colours;
  check_survives_kills(
      colours,
      "train --model resnet20 --image-size 12 --batch-size 4 --epochs 12 --dropout 0.3 --schedule cosine "
      "--warmup-epochs 1 --val-split 0.2",
      colours / "data");
}

TEST_CASE("killed in bf16, a run ends with the same files, at another number of threads") {
  const Colours colours;
  const auto start = [&](const char* name, const char* threads) {
    return Process(
        "train --model resnet20 --image-size 8 --batch-size 2 --json --precision bf16 --epochs 4 --val-split 0.2 "
        "--resume --checkpoint-every 2 --report-every 1",
        {"--data", colours / "data", "--out", colours / name, "--threads", threads});
  };
  CHECK(start("whole", "1").finish().json()["precision"] == "bf16");
  Process killed = start("killed", "2");
  killed.wait_for_message("step 5/");
  killed.send(SIGKILL);
  REQUIRE(killed.finish().status == -1);
  CHECK(saved_step(colours / "killed") >= 4);
  start("killed", "5").finish().json();
  check_same_run(colours / "whole", colours / "killed");
}

TEST_CASE("killed 20 times, a translator's run ends with the same files") {
  const Folder folder;
  std::string pairs;
  for (int i = 0; i < 60; ++i)
    pairs += detail::text("w", i % 7, " x", i % 11, i % 3 == 0 ? " y" : "", "\tv", i % 11, " u", i % 7, "\n");
  check_survives_kills(
      folder,
      "train --model seq2seq --embedding 64 --hidden 128 --batch-size 6 --epochs 13 --dropout 0.2 --val-split 0.1",
      folder.write("pairs.tsv", pairs));
}

TEST_CASE("a signal or the time limit ends a run with a checkpoint, from which it goes on exactly") {
  const Folder folder;
  const std::string line = small_run + "--steps 150 --resume --report-every 1 --val-split 0.1 --out";
  run(line, {folder / "whole"}).json();
  int64_t step = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGPIPE}) {
    Process process(line, {folder / "parts"});
    process.wait_for_message("\nstep ");
    process.send(signal);
    process.send(signal);  // as `timeout` does
    CHECK(process.finish().status == 128 + signal);
    const int64_t before = std::exchange(step, saved_step(folder / "parts"));
    CHECK(before < step);
  }
  const auto limited = run(line, {folder / "parts", "--time-limit", "0.001s"}).json();
  CHECK((limited["steps"] == step + 1 && limited["finished"] == false));
  CHECK(run("train --resume --json --out", {folder / "parts"}).json()["steps"] == 150);  // by its config.yaml
  check_same_run(folder / "whole", folder / "parts");
}

TEST_CASE("output that is piped to head ends a run with a checkpoint") {
  const Folder folder;
  const std::string line = SPOOL_PROGRAM " " + small_run + "--epochs 9999 --report-every 1 --out " + folder.path();
  REQUIRE(std::system((line + " 2>&1 | head -n 4 >/dev/null").c_str()) == 0);  // NOLINT(cert-env33-c)
  CHECK(saved_step(folder.path()) > 0);
}

TEST_CASE("a bad file stops a run without costing its work or its exactness") {
  const Colours colours;
  const std::string flags = "--epochs 2 --resume --report-every 1";
  colours.train(flags).json();
  fs::rename(colours / "run", colours / "whole");
  for (const std::string name : {"data/train/green/7.png", "data/val/green/34.png"}) {
    const std::string good = read_file(colours / name);
    colours.write(name, "broken");
    const Outcome stopped = colours.train(flags);
    CHECK(stopped.status == 2);
    CHECK_CONTAINS(stopped.err, "--resume continues from it");
    colours.write(name, good);
  }
  colours.train(flags).json();
  check_same_run(colours / "whole", colours / "run");
}

TEST_CASE("resuming names what differs, and allows more epochs and data that has moved") {
  const Colours colours;
  const auto resume = [&](const std::string& flags) {
    return run("train --resume --json " + flags, {"--out", colours / "run"});
  };
  colours.train("--epochs 2 --schedule cosine").json();
  const std::string before = read_file(colours / "run/checkpoint.safetensors") + read_file(colours / "run/config.yaml");
  CHECK_CONTAINS(resume("--batch-size 4").err, "--batch-size was 8, and is now 4");
  CHECK_CONTAINS(run("train --resume --model resnet56", colours.places()).err,
                 "--model was resnet20, and is now resnet56");
  const std::string added = colours.write("data/train/green/new.png", read_file(colours / "data/val/green/34.png"));
  CHECK_CONTAINS(resume("").err, "the training data was 33 samples");
  fs::rename(colours / "data/train/green/1.png", colours / "1.png");
  CHECK_CONTAINS(resume("").err, "and is now 33 samples");
  fs::rename(colours / "1.png", colours / "data/train/green/1.png");
  fs::remove(added);
  CHECK(bool{before == read_file(colours / "run/checkpoint.safetensors") + read_file(colours / "run/config.yaml")});

  fs::rename(colours / "data", colours / "moved");
  const Outcome longer = resume("--epochs 4 --data " + colours / "moved");
  CHECK(longer.json()["steps"] == 20);
  CHECK_CONTAINS(longer.err, "--epochs was 2, and is now 4");
  CHECK_CONTAINS(longer.err, "the learning rate jumps from 0 to 0.0005");
}

TEST_CASE("a run is not overwritten unasked, and an unusable --out is found before training") {
  const Colours colours;
  colours.train("--steps 1").json();
  CHECK_CONTAINS(complaint("train --model resnet20", colours.places()), "holds a run already");
  for (const std::string& out : {colours.weights + "/inside", std::string("/proc")})  // not even root writes there
    CHECK_CONTAINS(complaint(small_run + "--out", {out}), "cannot write there");
  colours.train("--steps 1 --overwrite --val-data none").json();
  CHECK(!fs::exists(colours / "run/best.safetensors"));
  fs::remove(colours / "run/checkpoint.safetensors");
  CHECK_CONTAINS(complaint("train --resume", colours.places()), "nothing to resume");
}

TEST_CASE("the best weights by validation are kept") {
  const Colours colours;
  colours.train("--epochs 10 --learning-rate 0.003 --schedule step --milestones 9 --gamma 100").json();
  const auto loss_of = [&](const std::string& name) {
    return run("eval --json", {"--weights", colours / name, "--data", colours / "data"}).json()["loss"];
  };
  CHECK(loss_of("run/best.safetensors") < loss_of("run/model.safetensors"));
  CHECK_CONTAINS(read_file(colours / "run/metrics.jsonl"), loss_of("run/best.safetensors").dump());
}

TEST_CASE("a full disk, a NaN loss or damage is a clear error, and leaves the checkpoint as it was") {
  const Folder folder;
  const std::string line = small_run + "--optimizer sgd --resume --out", path = folder / "checkpoint.safetensors";
  run(line, {folder.path(), "--steps", "2"}).json();
  std::string saved = read_file(path);

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{saved.size() / 2, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  Process starved(line, {folder.path(), "--steps", "4"});
  setrlimit(RLIMIT_FSIZE, &before);
  const Outcome full = starved.finish();
  CHECK((full.status == 1 && !fs::exists(path + ".partial")));
  CHECK_CONTAINS(full.err, "cannot write " + path);

  const std::string diverged = complaint(line, {folder.path(), "--learning-rate", "1e30"}, 1);
  CHECK_CONTAINS(diverged, "the loss became NaN at step ");
  CHECK_CONTAINS(diverged, "from the checkpoint of step 2");
  CHECK_CONTAINS(complaint("eval --data synthetic --weights", {path}), "is a checkpoint");
  CHECK(bool{read_file(path) == saved});

  saved[saved.size() / 2] ^= 1;
  CHECK_CONTAINS(complaint(line, {fs::path(folder.write("checkpoint.safetensors", saved)).parent_path()}),
                 "its checksum is wrong");
  CHECK(bool{read_file(path) == saved});
}

TEST_CASE("weights that give NaN do not replace the last good checkpoint") {
  const Folder folder;
  const std::string line = small_run + "--optimizer sgd --resume --checkpoint-every 1 --out " + folder.path();
  run(line + " --steps 2").json();
  complaint(line + " --steps 4 --learning-rate 1e30", {}, 1);
  CHECK(run(line + " --steps 4").json()["steps"] == 4);
}

TEST_CASE("a run spares the user's config file, its starting weights, and a finished run's settings") {
  const Folder folder;
  const std::string mine = "# mine\nresume: yes\noverwrite: No\nsteps: 2\nout: " + folder / "a\n",
                    weights = folder / "a/model.safetensors";
  run(small_run + "--config", {folder.write("a/config.yaml", mine)}).json();
  CHECK(read_file(folder / "a/config.yaml") == mine);
  CHECK_CONTAINS(complaint(small_run + "--overwrite --weights", {weights, "--out", folder / "a"}), "would delete");

  run(small_run + "--steps 2 --weights", {weights, "--out", folder / "b"}).json();
  fs::remove(weights);
  const std::string config = read_file(folder / "b/config.yaml");
  run("train --resume --json --learning-rate 1 --out", {folder / "b"}).json();
  CHECK(read_file(folder / "b/config.yaml") == config);
  CHECK(run("train --resume --json --epochs 1 --out", {folder / "b"}).json()["steps"] == 50);
}

TEST_CASE("two runs cannot write one folder, even on a disk without locks") {
  const Folder folder;
  const std::string line = small_run + "--resume --report-every 1 --out " + folder.path();
  {
    Process first(line + " --epochs 9999");
    first.wait_for_message("\nstep ");
    CHECK_CONTAINS(complaint(line), "another run is writing " + folder.path() + " (process ");
  }
  const Setting preload("LD_PRELOAD", SPOOL_NO_LOCKS), late_sanitizer("ASAN_OPTIONS", "verify_asan_link_order=0");
  Process first(line + " --epochs 9999");
  REQUIRE(first.wait_for_message("\nstep "));
  const Outcome second = run(line + " --steps 3");
  CHECK(second.json()["steps"] == 3);
  CHECK_CONTAINS(second.err, "has no locks");
  CHECK_CONTAINS(first.finish().err, "has taken over");
  CHECK(saved_step(folder.path()) == 3);
}

// Several workers on this machine.
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <spool/tests/apps/colours.hpp>
#include <thread>

using namespace spool;
using namespace spool::test;

namespace {

const std::string tiny_steps =
    "train --model resnet20 --image-size 8 --batch-size 2 --dropout 0.2 --report-every 1 --resume --json --data "
    "synthetic ";

std::vector<int> children_of(int process) {
  std::vector<int> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::ifstream status(entry.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line == detail::text("PPid:\t", process)) children.push_back(std::stoi(entry.path().filename()));
    }
  }
  return children;
}

/// The launcher's child is mpirun.
std::vector<int> workers_of(const Process& launcher) { return children_of(children_of(launcher.id()).at(0)); }

bool all_end(const std::vector<int>& processes) {
  const auto runs = [](int process) {
    std::error_code gone;
    return !std::filesystem::read_symlink(detail::text("/proc/", process, "/exe"), gone).empty();
  };
  for (int tries = 0; tries < 3000 && std::any_of(processes.begin(), processes.end(), runs); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return std::none_of(processes.begin(), processes.end(), runs);
}

}  // namespace

TEST_CASE("workers, and accumulated batches, take the steps of one worker with the combined batch") {
  const Folder folder;
  std::string pairs;  // of very different lengths, so that a mean over sentences would not pass
  for (int i = 0; i < 14; ++i) {
    pairs += detail::text("w", i % 7, " x", i % 5, "\tv", i % 11);
    for (int word = 0; word < i * i % 13; ++word) pairs += detail::text(" u", word);
    pairs += "\n";
  }
  const std::string data = folder.write("pairs.tsv", pairs), few = folder.write("few.tsv", "w1 x2\tv1 u0\nw2\tv2\n");
  const auto train = [&](const std::string& name, const std::string& flags) {
    return run("train --model seq2seq --embedding 8 --hidden 16 --optimizer sgd --momentum 0.9 --clip-norm 0.3 "
               "--json " +
                   flags,
               {"--data", data, "--val-data", few, "--out", folder / name})
        .json();
  };
  const auto weights = [&](const std::string& name) { return folder / name + "/model.safetensors"; };
  train("start", "--learning-rate 0");
  const auto alone = train("alone", "--batch-size 12 --learning-rate 1");
  for (const std::string flags :
       {"--workers 2 --batch-size 6 --learning-rate 0.5 --scale-learning-rate",
        "--workers 3 --batch-size 4 --learning-rate 1", "--accumulate 3 --batch-size 4 --learning-rate 1",
        "--workers 2 --accumulate 2 --batch-size 3 --learning-rate 1 --memory-budget 1GiB",
        "--workers 2 --batch-size 6 --learning-rate 1 --gradient-precision bf16"}) {
    INFO(flags);
    const auto shared = train("shared", flags + " --overwrite");
    const double error = step_error(weights("start"), weights("shared"), weights("alone"));
    CHECK((flags.ends_with("bf16") ? 1e-4 < error && error < 2e-2 : error < 1e-3));
    CHECK((shared["steps"] == 2 && shared["val_samples"] == 2 && shared.value("workers_agree", true)));
    for (const char* key : {"loss", "val_loss"})
      CHECK(shared[key].get<double>() == doctest::Approx(alone[key]).epsilon(1e-3));
  }
}

TEST_CASE("validation counts each image once, with shares that are unequal, empty or all skipped") {
  const Colours colours;
  for (const char* part : {"train", "val"}) colours.write(detail::text("data/", part, "/green/broken.png"), "");
  const auto trained = colours.train("--workers 3 --steps 2 --bad-files skip").json();
  CHECK((trained["workers"] == 3 && trained["workers_agree"] && trained["val_samples"] == 12 &&
         trained["skipped_files"] == 2));
  const Words files{"--weights", colours.weights, "--data", colours / "data", "--bad-files", "skip"};
  const auto alone = run("eval --confusion --mistakes --json", files).json();
  CHECK(alone["loss"] == trained["val_loss"]);
  CHECK(run("eval --confusion --mistakes --json --workers 3 --batch-size 1", files).json() == alone);
  CHECK(Process("train --batch-size 1 --json", files, mpirun + "-np 2").finish().json()["workers_agree"]);
}

TEST_CASE("after a killed worker, a signal and a time limit, a job resumes to the same bits, or with other workers") {
  const Folder folder;
  const std::string line = tiny_steps + "--steps 60 --checkpoint-every 4 --schedule cosine --workers 2 --out ";
  run(line + folder / "whole").json();
  {
    Process job(line + folder / "parts");
    REQUIRE(job.wait_for_message("step 6/"));
    const std::vector<int> workers = workers_of(job);
    REQUIRE(workers.size() == 2);
    kill(workers[1], SIGKILL);
    const Outcome killed = job.finish();
    CHECK((killed.status == 1 && all_end(workers)));
    CHECK_CONTAINS(killed.err, "signal 9 (Killed)");
  }
  Process job(line + folder / "parts");
  job.wait_for_message("\nstep ");
  job.send(SIGINT);
  const Outcome stopped = job.finish();
  CHECK(stopped.status == 130);
  const int step = nlohmann::json::parse(stopped.out)["steps"];
  CHECK(run(line + folder / "parts --time-limit 0s").json()["steps"] == step + 1);
  std::filesystem::copy(folder / "parts", folder / "fewer");
  run(line + folder / "parts").json();
  CHECK(bool{read_file(folder / "whole/model.safetensors") == read_file(folder / "parts/model.safetensors")});

  const Outcome fewer = run("train --resume --json --workers 1 --out", {folder / "fewer"});
  CHECK((fewer.json()["steps"] == 60 && fewer.json()["workers"] == 1));
  CHECK_CONTAINS(fewer.err, "the bits will differ");
}

TEST_CASE("with another number of workers, the epochs and their schedule go on where they were") {
  const Colours colours;
  const std::string line =
      "train --model resnet20 --image-size 8 --batch-size 2 --epochs 2 --schedule cosine --resume --json ";
  run(line + "--time-limit 0s --workers 3", colours.places()).json();
  const Outcome rest = run(line, colours.places());
  CHECK(rest.json()["steps"] == 1 + 14 + 17);
  CHECK_CONTAINS(rest.err, "epoch 2: ");
  const std::string synthetic =
      "train --model seq2seq --data synthetic --hidden 8 --batch-size 2 --val-data none --resume --json --out " +
      colours / "text";
  run(synthetic + " --steps 1").json();
  const Setting interactive_srun("SLURM_STEP_NUM_TASKS", "1");
  CHECK(run(synthetic + " --steps 2 --workers 2").json()["workers"] == 2);
}

TEST_CASE("a bad file in one worker's share ends the job with its name and a checkpoint") {
  const Colours colours;
  colours.write("data/train/green/7.png", "broken");
  const Outcome outcome = colours.train("--workers 2");
  CHECK(outcome.status == 2);
  CHECK_CONTAINS(outcome.err, "spool: worker ");
  CHECK_CONTAINS(outcome.err, "green/7.png: cannot decode");
  CHECK(std::filesystem::exists(colours / "run/checkpoint.safetensors"));
}

TEST_CASE("a worker that hangs is named, and no process outlives the job or its launcher") {
  const Folder folder;
  for (const bool hang : {true, false}) {
    Process job(tiny_steps + "--epochs 9999 --workers 3 --worker-timeout 3s --out " + folder.path());
    REQUIRE(job.wait_for_message("\nstep "));
    const std::vector<int> workers = workers_of(job);
    hang ? static_cast<void>(kill(workers.at(1), SIGSTOP)) : job.send(SIGKILL);
    const Outcome outcome = job.finish();
    CHECK(all_end(workers));
    if (hang) CHECK_CONTAINS(outcome.err, "has waited 3 s for worker 1 on ");
  }
}

TEST_CASE("srun without PMI is refused, and a worker that is bound to one core is warned") {
  const std::string line = "train --model resnet20 --image-size 8 --batch-size 2 --steps 1 --json";
  if (std::thread::hardware_concurrency() > 1)
    CHECK_CONTAINS(Process(line, {}, mpirun + "-np 2 taskset -c 0").finish().err, "is bound to one core");
  const Setting batch_script("SLURM_NTASKS", "4");
  CHECK(run(line).json()["workers"] == 1);
  const Setting srun("SLURM_STEP_NUM_TASKS", "4");
  CHECK_CONTAINS(complaint(line), "4 processes were started, but MPI cannot join them");
  CHECK(run(line + " --workers 1").json()["workers"] == 1);
  CHECK_CONTAINS(complaint(line + " --hosts=-oProxyCommand=x"), "is not a host");
}

TEST_CASE("a signal ends a job however early it comes") {
  for (int milliseconds = 0; milliseconds < 400; milliseconds = 2 * milliseconds + 10) {
    Process job("train --model resnet20 --image-size 8 --batch-size 2 --steps 2000 --workers 2 --json");
    REQUIRE(job.wait_until([&] { return !children_of(job.id()).empty(); }));
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    job.send(SIGTERM);
    const Outcome outcome = job.finish();
    CHECK_MESSAGE(outcome.status == 128 + SIGTERM, outcome.err);
    CHECK(outcome.out.find("\"finished\":true") == std::string::npos);
  }
}

TEST_CASE("the innermost launcher's variables count") {
  const std::string line = "train --model resnet20 --image-size 8 --batch-size 2 --steps 1 --json";
  const auto under = [&](const std::string& variables, const Words& more = {}) {
    return Process(line, more, "env " + variables).finish();
  };
  // This build's MPI is not MPICH, so it cannot join them; but they must not train alone.
  for (const std::string hydra : {"", " MPI_LOCALNRANKS=2"})
    CHECK_CONTAINS(under("SLURM_STEP_NUM_TASKS=1 PMI_SIZE=2 PMI_RANK=0" + hydra).err, "2 processes were started");
  const std::string shell = "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 SLURM_PROCID=0 SLURM_TASK_PID=1";
  CHECK(under(shell, {"--workers", "2"}).json()["workers"] == 2);
  CHECK(under(shell).json()["workers"] == 1);
  CHECK_CONTAINS(under(shell + " SLURM_PROCID=1").err, "4 processes were started");
}

TEST_CASE("other hosts get the variables of proxies and certificates") {
  const Folder folder;
  std::filesystem::permissions(folder.write("mpirun", "#!/bin/sh\necho \"$@\"\n"), std::filesystem::perms::owner_all);
  const std::string words = Process("train --model resnet20 --hosts a,b", {},
                                    "env https_proxy=secret NO_PROXY=a CURL_CA_BUNDLE=b PATH=" + folder.path())
                                .finish()
                                .out;
  for (const char* part : {"-x https_proxy ", "-x NO_PROXY ", "-x CURL_CA_BUNDLE "}) CHECK_CONTAINS(words, part);
  CHECK(words.find("secret") == std::string::npos);
}

TEST_CASE("bench reports each worker and the network") {
  const auto timed = run("bench --model resnet20 --image-size 8 --batch-size 2 --workers 2 --json").json();
  CHECK((timed["workers"] == 2 && timed["gradient_bytes"] == 4 * 269722 && timed["allreduce_gb_per_second"] > 0));
  CHECK(timed["samples_per_second"].get<double>() * timed["step_seconds"].get<double>() == doctest::Approx(4));
  const auto& second = timed["per_worker"].at(1);
  CHECK((second["worker"] == 1 && second["device"] == "cpu" && !second["host"].get<std::string>().empty() &&
         second["compute_seconds"] > 0));
}

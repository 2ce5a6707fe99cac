// The commands, with the emulator for a GPU.
#include <csignal>
#include <spool/core/io/safetensors.hpp>
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;

namespace {

const std::string small_resnet = " --model resnet20 --data synthetic --image-size 8 --batch-size 2 --json";

}  // namespace

TEST_CASE("the GPU is the default, and its weights serve the CPU and the GPU alike") {
  const Folder folder;
  const auto trained = run("train --steps 3 --precision fp16" + small_resnet, {"--out", folder.path()}).json();
  CHECK((trained["device"] == "cuda:0" && trained["precision"] == "fp16" && trained["steps"] == 3));
  CHECK(trained["loss_scale"].get<double>() * (1 << trained["skipped_steps"].get<int>()) == 65536);
  CHECK(load_safetensors(folder / "model.safetensors").tensors.at("fc.weight").dtype() == DType::float32);

  const auto grey = [](int64_t y, int64_t x, int64_t c) { return 9 * y + x * c; };
  const std::string image = folder.write("data/3/a.png", encode(picture(9, 12, 3, grey), "png"));
  const auto on = [&](const char* device, const std::string& line, const std::string& last) {
    return run(line, {last, "--json", "--device", device, "--weights", folder / "model.safetensors"}).json();
  };
  CHECK(on("cuda", "predict", image)["top"][0]["probability"].get<double>() ==
        doctest::Approx(on("cpu", "predict", image)["top"][0]["probability"]).epsilon(1e-4));
  CHECK(on("cuda:0", "eval --data", folder / "data")["loss"].get<double>() ==
        doctest::Approx(on("cpu", "eval --data", folder / "data")["loss"]).epsilon(1e-4));
}

TEST_CASE("a run in fp16 resumes with its loss scale, and records each GPU's load") {
  const Folder folder;
  const std::string line = "train --precision fp16 --dropout 0.1 --resume" + small_resnet;
  const auto whole = run(line, {"--steps", "4", "--out", folder / "whole"}).json();
  const auto half = run(line, {"--steps", "2", "--out", folder / "halves"}).json();
  CHECK(half["skipped_steps"] > 0);
  CHECK(run(line, {"--steps", "4", "--out", folder / "halves"}).json()["loss_scale"] == whole["loss_scale"]);
  CHECK(bool{read_file(folder / "whole/model.safetensors") == read_file(folder / "halves/model.safetensors")});
  CHECK_CONTAINS(read_file(folder / "whole/metrics.jsonl"), R"("gpu0_percent":88,"gpu0_mib":)");
  CHECK_CONTAINS(read_file(folder / "whole/metrics.jsonl"), R"(,"gpu0_watts":312.5})");
}

TEST_CASE("a translator trains and translates on the GPU") {
  const Folder folder;
  const std::string pairs = folder.write("pairs.tsv", "eins zwei\tone two\ndrei\tthree\n");
  const Words files{"--data", pairs, "--val-data", pairs, "--out", folder / "run"};
  CHECK(run("train --model seq2seq --hidden 16 --embedding 8 --epochs 25 --learning-rate 0.05 --precision bf16 --json",
            files)
            .json()["val_loss"] < 0.1);
  CHECK(run("translate --beam 2",
            {"--weights", folder / "run/model.safetensors", folder.write("in", "drei\neins zwei\n")})
            .out == "three\none two\n");
}

TEST_CASE("check passes, and fails if the GPU computes wrongly") {
  const Outcome good = run("check --model resnet20 --precision bf16");
  CHECK((good.status == 0 && good.out.starts_with("ok     resnet20")));
  const Setting broken("SPOOL_EMULATOR_BROKEN", "1");
  const Outcome bad = run("check --model resnet20 --precision fp32");
  CHECK((bad.status == 1 && bad.out.starts_with("FAILED resnet20")));
}

TEST_CASE("check skips the precisions that a GPU lacks, and says so") {
  const Setting turing("SPOOL_EMULATOR_CAPABILITY", "7");
  const Outcome outcome = run("check --model resnet20");
  CHECK(outcome.status == 0);
  CHECK_CONTAINS(outcome.err, "bf16 is skipped: it needs a GPU of compute capability 8.0 or more");
  CHECK_CONTAINS(outcome.err, "2 passed, 0 failed");
}

TEST_CASE("info lists the GPU and the libraries") {
  const auto machine = run("info --json").json();
  CHECK((machine["devices"][1] == "cuda:0" && machine["cuda"]["gpus"][0]["name"] == "emulator"));
  for (const char* part : {"driver", "runtime", "cuDNN", "cuBLAS"}) CHECK(machine["cuda"]["versions"].contains(part));
}

TEST_CASE("a GPU that is there but cannot be used is an error, unless the CPU is asked for") {
  CHECK_CONTAINS(complaint("train --device cuda:1" + small_resnet),
                 "cannot use cuda:1: the GPUs here are numbered from 0 to 0");
  const Setting old("SPOOL_EMULATOR_DRIVER", "11040");
  CHECK_CONTAINS(complaint("train" + small_resnet), "the driver is for CUDA 11.4");
  CHECK_CONTAINS(run("info").out, "the driver is for CUDA 11.4");
  CHECK(run("train --steps 1 --device cpu" + small_resnet).json()["device"] == "cpu");
}

TEST_CASE("a driver older than CUDA 12.1 is refused by name, although the runtime starts on it") {
  const std::string line = "train --steps 1" + small_resnet;
  {
    const Setting oldest("SPOOL_EMULATOR_DRIVER", "12010");
    CHECK(run(line).json()["device"] == "cuda:0");
  }
  const std::string runtime = run("info --json").json()["cuda"]["versions"]["runtime"];
  if (std::stod(runtime) <= 12) return;  // such a toolkit builds kernels that its own driver takes
  const Setting older("SPOOL_EMULATOR_DRIVER", "12000");
  CHECK_CONTAINS(complaint(line), "the driver is for CUDA 12.0, but spool was built with " + runtime);
}

TEST_CASE("a batch too large for the GPU gets a budget, and one that no budget fits is refused with one that fits") {
  // The emulator would take many minutes for this step, so the process is ended once it has chosen.
  Process large("train --model resnet50 --batch-size 200");
  CHECK(large.wait_for_message("resnet50: "));
  large.send(SIGKILL);
  const std::string notes = large.finish().err;
  for (const char* part : {"MiB (what is free)", "a step repeats up to"}) CHECK_CONTAINS(notes, part);

  const std::string message = complaint("train --model resnet50 --batch-size 2000");
  for (const char* part : {"a batch of 2000 needs at least", "MiB are free", "--batch-size 62 would fit"})
    CHECK_CONTAINS(message, part);
}

TEST_CASE("a budget changes no bit on the GPU") {
  const Folder folder;
  const std::string line = "train --steps 2 --dropout 0.1 --precision bf16" + small_resnet;
  run(line, {"--out", folder / "free"}).json();
  run(line, {"--out", folder / "bound", "--memory-budget", "2GiB"}).json();
  CHECK(read_file(folder / "free/model.safetensors") == read_file(folder / "bound/model.safetensors"));
}

TEST_CASE("captured steps change no bit, through epochs with a short last batch, validation and checkpoints") {
  const Folder folder;
  const std::string line =
      "train --epochs 2 --val-split 0.15 --synthetic-batches 9 --schedule cosine --dropout 0.1 --checkpoint-every 12 "
      "--precision bf16" +
      small_resnet;
  run(line, {"--out", folder / "plain", "--no-cuda-graph"}).json();
  const Outcome captured = run(line, {"--out", folder / "captured", "--cuda-graph"});
  CHECK_MESSAGE((captured.status == 0 && captured.err.find("stays plain") == std::string::npos), captured.err);
  CHECK(bool{read_file(folder / "plain/model.safetensors") == read_file(folder / "captured/model.safetensors")});
  CHECK(run("bench --steps 2 --cuda-graph" + small_resnet).json()["cuda_graph"] == true);
  CHECK_CONTAINS(run("bench --warmup 1 --steps 1 --cuda-graph --memory-budget 2GiB" + small_resnet).err,
                 "--cuda-graph: the step stays plain, since it has a memory budget");
}

TEST_CASE("check passes for every kernel and model" * doctest::test_suite("slow")) {
  const Outcome outcome = run("check --precision bf16");
  CHECK_MESSAGE(outcome.status == 0, outcome.out);
}

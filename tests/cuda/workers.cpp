// Two workers, each of which sees one emulated GPU. Streams run as late as they may, so a missing wait gives wrong
// sums.
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;

TEST_CASE("two GPUs take the steps of two CPUs, and skip an overflowing step together") {
  const Folder folder, letters;
  const Setting nccl("SPOOL_EMULATOR_FOLDER", letters.path().c_str());
  const auto train = [&](const std::string& name, const std::string& flags) {
    return run("train --model resnet20 --data synthetic --image-size 8 --batch-size 4 --workers 2 --optimizer sgd "
               "--steps 2 --json " +
                   flags,
               {"--out", folder / name})
        .json();
  };
  const auto weights = [&](const std::string& name) { return folder / name + "/model.safetensors"; };
  train("start", "--device cpu --learning-rate 0");
  train("cpu", "--device cpu");
  const auto gpus = train("gpu", "");
  CHECK((gpus["device"] == "cuda:0" && gpus["workers_agree"]));
  CHECK(step_error(weights("start"), weights("gpu"), weights("cpu")) < 2e-2);
  const auto half = train("half", "--precision fp16 --gradient-precision bf16 --memory-budget 3GiB");
  CHECK((half["skipped_steps"] > 0 && half["workers_agree"]));
}

TEST_CASE("a sum that never ends on the GPUs ends the job") {
  const Folder letters;
  const Setting nccl("SPOOL_EMULATOR_FOLDER", letters.path().c_str()), cut("SPOOL_EMULATOR_NO_LINK", "1");
  CHECK_CONTAINS(
      complaint("train --model resnet20 --image-size 8 --batch-size 2 --workers 2 --worker-timeout 3s", {}, 1),
      "has waited 3 s for NCCL on ");
}

TEST_CASE("a fault that NCCL notices ends the job at once, with its cause") {
  const Folder letters;
  const Setting nccl("SPOOL_EMULATOR_FOLDER", letters.path().c_str()), cut("SPOOL_EMULATOR_NO_LINK", "noticed");
  CHECK_CONTAINS(complaint("train --model resnet20 --image-size 8 --batch-size 2 --workers 2", {}, 1),
                 "NCCL failed: the emulator refuses (the cable is cut)");
  CHECK(!read_file(letters / "aborted").empty());
}

TEST_CASE("check covers every worker's GPU, and NCCL") {
  const Folder letters;
  const std::string line = "check --model resnet20 --precision fp32 --workers 2";
  CHECK_CONTAINS(complaint(line, {}, 1), "ncclGetUniqueId failed");
  const Setting nccl("SPOOL_EMULATOR_FOLDER", letters.path().c_str());
  const Outcome outcome = run(line);
  CHECK(outcome.status == 0);
  CHECK_CONTAINS(outcome.out, "ok     NCCL's sum");
  CHECK_CONTAINS(outcome.err, "2 workers: ");
}

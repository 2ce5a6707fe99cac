// The commands, under --memory-budget.
#include <spool/tests/apps/program.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// The figure in a refusal's "--memory-budget 123MiB or more".
int64_t smallest_budget(const std::string& line) {
  const std::string message = complaint(line + " --memory-budget 1MiB"), flag = "Use --memory-budget ";
  REQUIRE_MESSAGE(message.find(flag) != std::string::npos, message);
  return std::stoll(message.substr(message.find(flag) + flag.size()));
}

}  // namespace

TEST_CASE("a budget that cannot work is refused with the smallest that can, which then holds and changes no bit") {
  for (const std::string model :
       {"resnet20 --batch-size 200", "seq2seq --batch-size 1500 --hidden 64 --embedding 32 --layers 3"}) {
    INFO(model);
    const std::string line = "train --data synthetic --steps 2 --dropout 0.2 --val-data none --json --model " + model;
#if defined(__SANITIZE_ADDRESS__)  // which holds freed memory back, so that the program's own size varies
    const int64_t least = smallest_budget(line) + 32;
#else
    const int64_t least = smallest_budget(line);
#endif
    const Folder folder;
    const auto free = run(line, {"--out", folder / "free"}).json();
    const auto bound = run(line, {"--out", folder / "bound", "--memory-budget", std::to_string(least) + "MiB"}).json();
    CHECK(read_file(folder / "free/model.safetensors") == read_file(folder / "bound/model.safetensors"));
    CHECK(bound["peak_tensor_mib"] < free["peak_tensor_mib"]);
#if !defined(__SANITIZE_ADDRESS__)  // which has a heap of its own
    CHECK(bound["peak_rss_mib"] <= least);
#endif
    CHECK_CONTAINS(complaint(line, {"--memory-budget", std::to_string(least * 3 / 4) + "MiB"}), "does not fit in");
  }
}

TEST_CASE("info says what a run needs, and the least that it can do with") {
  const auto need = run("info --model resnet50 --batch-size 512 --json").json();
  CHECK((need["memory_mib"] > need["training_tensor_mib"] && need["training_tensor_mib"] > 40000));
  CHECK(need["least_memory_mib"] < 12 * 1024);
}

TEST_CASE("budgets are sizes with units, or auto") {
  CHECK(run("bench --model resnet20 --batch-size 2 --json --memory-budget auto").json()["batch_size"] == 2);
  for (const char* budget : {"1.5GiB", "2 GB", "1500m"})
    CHECK_CONTAINS(run("bench --model resnet20 --batch-size 2 --steps 1 --memory-budget", {budget}).err,
                   "all of them fit");
  for (const char* budget : {"12", "GiB", "1.2.3GiB", "-1GiB", "12GiBs", "99999999999TiB"})
    CHECK_CONTAINS(complaint("train --model resnet20", {std::string("--memory-budget=") + budget}),
                   "is not a size such as 12GiB");
  CHECK_CONTAINS(complaint("train --model resnet20 --memory-budget auto --spill-dir /no/such"),
                 "the spill folder /no/such");
}

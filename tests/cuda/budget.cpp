// The memory budget on a GPU.
#include <spool/tests/autograd/budget_checks.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

TEST_CASE("on a GPU, random graphs give the same bits under any budget, with spills to the host") {
  const TapeStatistics total = check_random_graphs(Device::cuda(), 40, "");
  CHECK((total.replays > 100 && total.spills > 0 && total.prefetches > 0));
  const PrecisionScope scope(Precision::bf16);
  check_random_graphs(Device::cuda(), 8, "");
}

TEST_CASE("on a GPU, every model gives the same bits under a budget" * doctest::test_suite("slow")) {
  for (const std::string& name : all_models) check_model_under_budget(name, Device::cuda());
}

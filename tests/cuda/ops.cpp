// The op table on a GPU against the CPU. It runs on the emulator, and on hardware where there is some.
#include <cmath>
#include <spool/apps/check/compare.hpp>
#include <spool/autograd/ops.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

void compare_table(Precision precision) {
  for (const app::OpCase& op : app::op_cases()) {
    INFO(op.name);
    CHECK(app::compare_op(op, Device::cuda(), precision, false).error <= app::op_tolerance(precision));
  }
}

}  // namespace

TEST_CASE("every op agrees with the CPU in fp32") { compare_table(Precision::fp32); }
TEST_CASE("every op agrees with the CPU in tf32") { compare_table(Precision::tf32); }
TEST_CASE("every op agrees with the CPU in fp16") { compare_table(Precision::fp16); }
TEST_CASE("every op agrees with the CPU in bf16") { compare_table(Precision::bf16); }

TEST_CASE("every dtype converts to every other as on the CPU") {
  const Tensor values = Tensor::from<double>({8}, {0, -1.75, 3.25, 300, 1e6, -3e10, 1e300, NAN});
  for (int from = 0; from < 7; ++from) {
    for (int to = 0; to < 7; ++to) {
      const Tensor source = values.to(static_cast<DType>(from));
      const auto found = source.to(Device::cuda()).to(static_cast<DType>(to)).to_vector<double>();
      const auto expected = source.to(static_cast<DType>(to)).to_vector<double>();
      INFO(from, " to ", to);
      for (size_t i = 0; i < found.size(); ++i)
        CHECK((found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))));
    }
  }
}

TEST_CASE("empty tensors give the CPU's results") {
  const DeviceScope scope(Device::cuda());
  CHECK(matmul(Tensor::zeros({2, 0}), Tensor::zeros({0, 3})).to_vector() == std::vector<float>(6));
  CHECK(sum(Tensor::zeros({0, 3}), 0).to_vector() == std::vector<float>(3));
  CHECK(Tensor::zeros({0}).to(Device::cpu()).to(Device::cuda()).to_vector().empty());
}

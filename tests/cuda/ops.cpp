// The op table on a GPU against the CPU. It runs on the emulator, and on hardware where there is some.
#include <cmath>
#include <spool/autograd/ops.hpp>
#include <spool/tests/autograd/op_cases.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// The output, then the gradients, on the CPU. The first input is stored as a convolution's result would be.
Tensors run(const Instance& instance, const Tensors& inputs, Device device) {
  Parameters parameters;
  for (const Tensor& input : inputs) parameters.emplace_back(input.to(device));
  Tape tape;
  Variables variables(parameters.begin(), parameters.end());
  variables[0] = convert(variables[0], detail::product_dtype(device));
  const Variable output = instance.op(variables);
  tape.backward(sum(output * normal(output.shape(), 0, 1, RandomKey{7}, Device::cpu()).to(device)));
  Tensors results{output.value().to(DType::float32).to(Device::cpu())};
  for (const Parameter& parameter : parameters) results.push_back(parameter.gradient().to(Device::cpu()));
  return results;
}

/// Each result's largest error is within `tolerance` of the largest value of any. The inputs are multiples of 2^-bits:
/// with few bits, sums are exact in every precision, and no ReLU opens on one device and closes on the other.
void compare_table(Precision precision, int bits, double tolerance, int every) {
  const PrecisionScope scope(precision);
  for (const OpCase& op : op_cases()) {
    for (int number = 0; number < op.trials; number += every) {
      Random random(number);
      const Instance instance = op.draw(random);
      Tensors inputs;
      std::string shapes;
      for (const Shape& shape : instance.shapes) {
        const auto scale = static_cast<float>(1 << bits);
        const Tensor steps = uniform(shape, 0, (instance.high - instance.low) * scale, random.next_key());
        inputs.push_back((steps.to(DType::int32).to(DType::float32) + std::ceil(instance.low * scale)) / scale);
        if (shape.rank() == 1 && inputs.size() == 3) inputs.back() += 0x1p-7F;  // a bias, so that no sum is 0
        shapes += " " + to_string(shape);
      }
      INFO(op.name, ", trial ", number, ":", shapes);
      const Tensors expected = run(instance, inputs, Device::cpu()), found = run(instance, inputs, Device::cuda());
      for (size_t i = 0; i < expected.size(); ++i) {
        INFO("result ", i);
        CHECK(largest_difference(found[i], expected[i]) <= tolerance * std::max(max(abs(expected[i])).item(), 1.0F));
      }
    }
  }
}

}  // namespace

TEST_CASE("every op agrees with the CPU in fp32") { compare_table(Precision::fp32, 20, 2e-5, 1); }
TEST_CASE("every op agrees with the CPU in tf32") { compare_table(Precision::tf32, 3, 2e-3, 3); }
TEST_CASE("every op agrees with the CPU in fp16") { compare_table(Precision::fp16, 3, 5e-3, 2); }
TEST_CASE("every op agrees with the CPU in bf16") { compare_table(Precision::bf16, 3, 4e-2, 2); }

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

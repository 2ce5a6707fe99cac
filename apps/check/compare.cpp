#include <spool/apps/check/compare.hpp>

#include <cmath>
#include <cstring>
#include <spool/autograd/ops.hpp>

namespace spool::app {
namespace {

struct Strictness {
  /// The inputs are multiples of 2^-bits. With few bits, sums are exact in every precision, and no ReLU opens on one
  /// device and closes on the other.
  int bits;
  double tolerance;
  int every;  // of the trials
};

Strictness strictness_of(Precision precision) {
  constexpr std::array<Strictness, 4> all{{{20, 2e-5, 1}, {3, 2e-3, 3}, {3, 5e-3, 2}, {3, 4e-2, 2}}};
  return all.at(static_cast<size_t>(precision));
}

Tensors draw_inputs(const Instance& instance, int bits, Random& random) {
  const auto scale = static_cast<float>(1 << bits);
  Tensors inputs;
  for (const Shape& shape : instance.shapes) {
    const Tensor steps = uniform(shape, 0, (instance.high - instance.low) * scale, random.next_key());
    inputs.push_back((steps.to(DType::int32).to(DType::float32) + std::ceil(instance.low * scale)) / scale);
    if (shape.rank() == 1 && inputs.size() == 3) inputs.back() += 0x1p-7F;  // a bias, so that no sum is 0
  }
  return inputs;
}

/// The output, then the gradients, on the CPU. The first input is stored as a convolution's result would be.
Tensors results_on(Device device, Precision precision, const Instance& instance, const Tensors& inputs) {
  const PrecisionScope scope(precision);
  Parameters parameters;
  for (const Tensor& input : inputs) parameters.emplace_back(input.to(device));
  Tape tape;
  Variables variables(parameters.begin(), parameters.end());
  variables[0] = convert(variables[0], stored_as(precision));
  const Variable output = instance.op(variables);
  tape.backward(sum(output * normal(output.shape(), 0, 1, RandomKey{7}).to(device)));
  Tensors results{output.value().to(DType::float32).to(Device::cpu())};
  for (const Parameter& parameter : parameters) results.push_back(parameter.gradient().to(Device::cpu()));
  return results;
}

}  // namespace

bool same_bits(const Tensors& first, const Tensors& second) {
  return std::equal(first.begin(), first.end(), second.begin(), [](const Tensor& a, const Tensor& b) {
    return std::memcmp(a.data<void>(), b.data<void>(), a.bytes()) == 0;
  });
}

double relative_error(const Tensors& found, const Tensors& expected) {
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto norm = [](const Tensor& x) { return std::sqrt(sum(square(x)).item()); };
    const double error = norm(found[i] - expected[i]) / (norm(expected[i]) + 1e-30);
    worst = std::max(worst, std::isnan(error) ? INFINITY : error);
  }
  return worst;
}

Finding compare_op(const OpCase& op, Device device, Precision precision, bool twice) {
  const DeviceScope here(Device::cpu());
  const Strictness strictness = strictness_of(precision);
  Finding worst;
  for (int trial = 0; trial < op.trials; trial += strictness.every) {
    Random random(trial);
    const Instance instance = op.draw(random);
    const Tensors inputs = draw_inputs(instance, strictness.bits, random);
    const Tensors expected = results_on(Device::cpu(), Precision::fp32, instance, inputs),
                  found = results_on(device, precision, instance, inputs);
    worst.varies = worst.varies || (twice && !same_bits(found, results_on(device, precision, instance, inputs)));
    for (size_t i = 0; i < expected.size(); ++i) {
      const Tensor differences = abs(found[i] - expected[i]);
      const double error = max(differences).item() / std::max(max(abs(expected[i])).item(), 1.0F);
      worst.error = std::max(worst.error, std::isnan(sum(differences).item()) ? INFINITY : error);
    }
  }
  return worst;
}

double op_tolerance(Precision precision) { return strictness_of(precision).tolerance; }

}  // namespace spool::app

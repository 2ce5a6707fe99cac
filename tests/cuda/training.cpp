// Training on a GPU, against the CPU. It runs on the emulator, and on hardware where there is some.
#include <spool/tests/cuda/small_models.hpp>
#include <spool/tests/support.hpp>
#include <thread>
#include <utility>

using namespace spool;
using namespace spool::test;

namespace {

struct Trained {
  std::vector<float> losses;
  NamedTensors state;
};

Trained train(const std::string& name, Device device, Precision precision) {
  const DeviceScope here(device);
  const PrecisionScope scope(precision);
  SmallModel model(name);
  optim::Adam adam(model.network->parameters());
  optim::LossScaler scaler({.initial_scale = 256});
  Trained result;
  for (int step = 0; step < 4; ++step) result.losses.push_back(model.step(adam, scaler).item());
  CHECK(scaler.skipped_steps() == 0);
  for (const auto& [key, tensor] : model.network->state()) result.state[key] = tensor.to(Device::cpu());
  return result;
}

NamedTensors copy_of(NamedTensors state) {
  for (auto& [name, tensor] : state) tensor = tensor.to(Device::cpu()).clone();
  return state;
}

}  // namespace

TEST_CASE("a small ResNet, VGG and seq2seq learn as on the CPU, in float32 and in 16 bits, with repeatable bits") {
  for (const std::string name : {"resnet", "vgg", "seq2seq"}) {
    const Trained expected = train(name, Device::cpu(), Precision::fp32);
    const float progress = expected.losses.front() - expected.losses.back();
    CHECK(progress > 0);
    for (const auto& [precision, share] :
         {std::pair{Precision::fp32, 2e-3}, {Precision::fp16, 0.05}, {Precision::bf16, 0.15}}) {
      const std::string title = detail::text(name, " in ", precision);
      INFO(title);
      const Trained found = train(name, Device::cuda(), precision);
      for (size_t step = 0; step < 4; ++step)
        CHECK(std::abs(found.losses[step] - expected.losses[step]) <= share * progress);
      for (const auto& [key, tensor] : found.state) CHECK(tensor.dtype() == expected.state.at(key).dtype());
      if (precision != Precision::fp16) CHECK(same_bits(found.state, train(name, Device::cuda(), precision).state));
    }
  }
}

TEST_CASE("a float16 step that overflows is skipped, halves the scale, and leaves batch norm's statistics finite") {
  const DeviceScope here(Device::cuda());
  const PrecisionScope scope(Precision::fp16);
  for (const std::string name : {"resnet", "vgg", "seq2seq"}) {
    INFO(name);
    SmallModel model(name);
    const Parameters parameters = model.network->parameters();
    optim::Adam adam(parameters);
    optim::LossScaler mild({.initial_scale = 256});
    optim::LossScaler wild({.initial_scale = 0x1p24F});
    model.step(adam, mild);
    const auto weights = [&] {
      NamedTensors all = adam.state();
      for (const Parameter& parameter : parameters) all[parameter.name()] = parameter.value();
      return copy_of(all);
    };
    const NamedTensors before = weights();
    CHECK(std::isfinite(model.step(adam, wild).item()));  // only the backward pass overflows
    CHECK(same_bits(weights(), before));
    CHECK((wild.current_scale() == 0x1p23F && wild.skipped_steps() == 1));
    if (name == "resnet") {
      const Tensor images = std::exchange(model.inputs, model.inputs * 6e4F);
      model.step(adam, mild);
      CHECK((same_bits(weights(), before) && mild.skipped_steps() == 1));
      for (const auto& [key, tensor] : model.network->state())
        CHECK(std::isfinite(sum(tensor.to(DType::float32)).item()));
      model.inputs = images;
    }
    model.step(adam, mild);
    CHECK(!same_bits(weights(), before));
    CHECK(adam.state().at(parameters[0].name() + "/step").item() == 2);
  }
}

TEST_CASE("an op's backward rule runs in the precision of its forward pass") {
  const DeviceScope here(Device::cuda());
  const Parameter weights(normal({16, 16}));
  const auto gradient = [&, x = normal({8, 16})](Precision forward, Precision backward) {
    Tape tape;
    std::optional<PrecisionScope> scope(forward);
    const Variable loss = sum(square(dense(x, weights)));
    weights.zero_grad();
    scope.emplace(backward);
    tape.backward(loss);
    return weights.gradient().to(Device::cpu());
  };
  CHECK(same_bits(gradient(Precision::bf16, Precision::fp32), gradient(Precision::bf16, Precision::bf16)));
  CHECK(!same_bits(gradient(Precision::bf16, Precision::fp32), gradient(Precision::fp32, Precision::fp32)));
}

TEST_CASE("uploads that are queued far ahead all arrive, large ones too") {
  Tensor total = Tensor::zeros({3}, DType::float32, Device::cuda());
  for (int i = 1; i <= 600; ++i) total += Tensor::full({3}, static_cast<float>(i)).to(Device::cuda());
  CHECK(total.to_vector() == std::vector<float>(3, 600 * 601 / 2.0F));
  const Tensor large = uniform({9'000'001});
  CHECK(same_bits(large.to(Device::cuda()).to(Device::cpu()), large));
}

TEST_CASE("threads share a GPU") {
  float sums[3] = {};
  std::vector<std::thread> threads;
  for (float& result : sums) {
    threads.emplace_back([&result] {
      Tensor x = Tensor::full({8, 8}, 1, Device::cuda());
      for (int i = 0; i < 50; ++i) x = matmul(x, Tensor::full({8, 8}, 0.125F).to(Device::cuda())) + 1;
      result = sum(x).item();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const float result : sums) CHECK(result == 64 * 51);
}

TEST_CASE("mistakes on a GPU get clear errors, and it goes on working") {
  const DeviceScope here(Device::cuda());
  const Tensor nine = Tensor::from<int64_t>({2}, {1, 9}).to(Device::cuda()), table = normal({2, 5});
  CHECK_ERROR(cross_entropy(table, nine).item(), "a label was 9, but the logits had the classes 0 to 4");
  CHECK_ERROR(sum(embedding(table, nine)).item(), "an index was 9, but the table had the rows 0 to 1");
  CHECK_ERROR(table + table.to(Device::cpu()), "one tensor is on cuda:0 and another, (2, 5), on cpu");
  CHECK_ERROR(table.data(), "Move it with to(Device::cpu())");
  CHECK_ERROR(Tensor::zeros({1}, DType::float32, Device::cuda(63)),
              "cannot use cuda:63: the GPUs here are numbered from 0 to");
  const std::string message = error_of([] { Tensor::empty({1 << 20, 1 << 18}); });
  CHECK_CONTAINS(message, "out of memory on cuda:0: 10485");
  CHECK_CONTAINS(message, "Use a smaller batch or a memory budget.");
  CHECK(sum(Tensor::full({7}, 2)).item() == 14);
}

// What only the emulator can count: allocations, waits and launches.
#include <spool/tests/cuda/emulator/emulator.hpp>
#include <spool/tests/cuda/small_models.hpp>
#include <spool/tests/support.hpp>
#include <utility>

using namespace spool;
using namespace spool::test;

namespace {

void check_steady_step(const std::string& name) {
  const DeviceScope here(Device::cuda());
  const PrecisionScope scope(Precision::fp16);
  SmallModel model(name);
  if (name == "resnet50") model.network = nn::image_model(name, {.classes = 5});
  optim::Adam adam(model.network->parameters());
  optim::LossScaler scaler;
  data::Loader loader(data::synthetic_images({.count = 100, .classes = 5, .size = 16}),
                      {.batch_size = 2, .device = Device::cuda()});
  std::function<float()> previous = [] { return 0.0F; };
  emulator::Counts before{};
  emulator::Counts after{};
  for (int step = 0; step < 4; ++step) {
    before = emulator::counts();
    if (name != "seq2seq") {
      const data::Batch batch = *loader.next();
      std::tie(model.inputs, model.targets) = std::tie(batch.inputs, batch.targets);
    }
    const std::function<float()> loss = model.step(adam, scaler).item_later();
    after = emulator::counts();
    CHECK(std::isfinite(std::exchange(previous, loss)()));  // one step behind, as `spool train` reads it
  }
  MESSAGE(name, " in fp16: ", after.launches - before.launches, " launches a step");
  CHECK(after.allocations == before.allocations);
  CHECK(after.synchronizations == before.synchronizations);
}

}  // namespace

TEST_CASE("a steady step, with its batch, allocates nothing and waits for nothing") {
  check_steady_step("resnet");
  check_steady_step("seq2seq");
}

TEST_CASE("nor does one of ResNet-50" * doctest::test_suite("slow")) { check_steady_step("resnet50"); }

TEST_CASE("the cache gives its spare memory back before it gives up") {
  const auto hold = [](int64_t mebibytes) { return Tensor::empty({mebibytes << 20}, DType::uint8, Device::cuda()); };
  const int64_t all = emulator::capacity();
  CHECK_THROWS_AS(hold(100000), OutOfMemory);  // which empties it
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  emulator::capacity() -= static_cast<int64_t>(free) - (100 << 20);
  hold(60);
  CHECK(hold(80).defined());
  CHECK_THROWS_AS(hold(110), OutOfMemory);
  emulator::capacity() = all;
}

TEST_CASE("autotuning may take an algorithm whose bits change, and its trials spoil no sum") {
  const Tensor images = normal({2, 6, 6, 8}), filters = normal({3, 3, 8, 8});
  const auto gradient = [&](Device device) {
    const PrecisionScope scope(Precision::tf32);
    const Parameter x(images.to(device));
    Tape tape;
    const Variable y = conv2d(x, filters.to(device), {}, {.padding = 1});
    tape.backward(sum(y + x));
    return x.gradient().to(Device::cpu());
  };
  CHECK(same_bits(gradient(Device::cuda()), gradient(Device::cuda())));
  set_autotune(true);
  const Tensor tuned = gradient(Device::cuda());
  CHECK(!same_bits(tuned, gradient(Device::cuda())));
  set_autotune(false);
  CHECK(largest_difference(tuned, gradient(Device::cpu())) < 0.02);
}

// What only the emulator can count: allocations, waits and launches.
#include <spool/core/memory/memory_guard.hpp>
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
  const auto costs = [] {
    return std::pair{emulator::counts().allocations.load(), emulator::counts().synchronizations.load()};
  };
  for (int step = 0; step < 4; ++step) {
    const auto before = costs();
    if (name != "seq2seq") {
      const data::Batch batch = *loader.next();
      std::tie(model.inputs, model.targets) = std::tie(batch.inputs, batch.targets);
    }
    const std::function<float()> loss = model.step(adam, scaler).item_later();
    if (step == 3) CHECK(costs() == before);
    CHECK(std::isfinite(std::exchange(previous, loss)()));  // one step behind, as `spool train` reads it
  }
}

/// The launches of a fourth step with Adam, as `spool bench` takes it. Nothing is computed.
int64_t launches_of(const std::string& name, Precision precision, bool captured = false) {
  const DeviceScope here(Device::cuda());
  const PrecisionScope scope(precision);
  emulator::only_counting = true;
  SmallModel model(name == "seq2seq" ? name : "resnet");
  if (name == "seq2seq") {
    model.network = std::make_unique<nn::Seq2seq>();
    model.inputs = Tensor::from({64, 20}, Tokens(1280, 7));
    model.targets = Tensor::from({64, 21}, Tokens(1344, 7));
  } else {
    model.network = nn::image_model(name);
  }
  optim::Adam adam(model.network->parameters());
  optim::LossScaler scaler;
  CudaGraph graph;
  const auto step = [&](const Tensors& /*inputs*/) {
    if (precision == Precision::fp16) return model.step(adam, scaler);
    Tape tape;
    const Variable loss = model.loss() * 1.0F;
    tape.backward(loss);
    adam.step();
    return Tensor::zeros({}) + loss.value();
  };
  int64_t before = 0;
  for (int count = 0; count < 4; ++count) {
    before = emulator::counts().launches;
    (captured ? graph.run({model.inputs, model.targets}, step) : step({})).item_later();
  }
  emulator::only_counting = false;
  MESSAGE(detail::text(name, " in ", precision, captured ? ", captured: " : ": ", emulator::counts().launches - before,
                       " launches a step"));
  return emulator::counts().launches - before;
}

Tensor convolved(Device device) {
  const Tensor images = uniform({2, 5, 7, 8}, 0, 1, RandomKey{1}, device),
               filters = uniform({3, 2, 8, 8}, 0, 1, RandomKey{2}, device);
  return conv2d(images, filters).value().to(Device::cpu());
}

}  // namespace

TEST_CASE("a steady step, with its batch, allocates nothing and waits for nothing") {
  check_steady_step("resnet");
  check_steady_step("seq2seq");
}

TEST_CASE("nor does one of ResNet-50" * doctest::test_suite("slow")) { check_steady_step("resnet50"); }

TEST_CASE("a step has few launches") {
  for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16}) {
    CHECK(launches_of("resnet56", precision) <= 500);
    CHECK(launches_of("resnet50", precision) <= 650);
    CHECK(launches_of("seq2seq", precision) <= 220);
  }
  CHECK(launches_of("resnet56", Precision::bf16, true) == 4);  // the graph, and copies of its inputs and its result
}

TEST_CASE("a plan that cuDNN refuses to execute gives way to the next") {
  const PrecisionScope scope(Precision::tf32);
  emulator::refuse_next_execution = true;
  CHECK(largest_difference(convolved(Device::cuda()), convolved(Device::cpu())) < 1e-5);  // the next is exact
  CHECK(!emulator::refuse_next_execution);
}

TEST_CASE("a failed allocation is tried again") {
  emulator::refuse_next_allocation = true;
  CHECK(Tensor::empty({700 << 20}, DType::uint8, Device::cuda()).defined());
  CHECK(!emulator::refuse_next_allocation);
}

TEST_CASE("a tensor is not spilled if the host cannot pin its bytes") {
  const Tensor large = Tensor::empty({99 << 20}, DType::uint8, Device::cuda());
  emulator::refuse_pinning = true;
  CHECK(detail::SpillSpace("").put(large) == nullptr);
  emulator::refuse_pinning = false;
  CHECK(detail::SpillSpace("").put(large) != nullptr);
}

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

// Captured steps against plain ones. It runs on the emulator, and on hardware where there is some.
#include <spool/tests/cuda/small_models.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// A network with batch norm, residuals and dropout, whose rate and batch change at every step.
template <class Optimizer>
struct Learner {
  nn::ResNet network{{.block = nn::ResNetOptions::Block::cifar, .depths = {1, 1}, .classes = 5, .dropout = 0.3F}};
  Optimizer optimizer;
  optim::LossScaler scaler{{.initial_scale = 0x1p20F, .growth_interval = 2}};
  CudaGraph graph;
  bool captures;
  std::vector<Tensor> losses = {};

  template <class Options>
  Learner(bool use_graph, Options options) : optimizer(network.parameters(), options), captures(use_graph) {
    optimizer.add_group({{network.parameters().back()}, 0.3});
  }

  void step(int64_t batch = 4) {
    optimizer.set_learning_rate(0.01 / static_cast<double>(1 + losses.size()));
    const Tensors inputs{normal({batch, 8, 8, 3}), uniform({batch}, 0, 4.9F).to(DType::int64)};
    const auto plain = [&](const Tensors& in) {
      Tape tape;
      const Variable loss = cross_entropy(network(in[0]), in[1]);
      tape.backward(scaler.scale(loss));
      optimizer.step(scaler.unscale(network.parameters()));
      return loss.value();
    };
    losses.push_back(captures ? graph.run(inputs, plain) : plain(inputs));
  }

  void evaluate() {
    network.eval();
    losses.push_back(network(normal({2, 8, 8, 3})).value());
    network.train();
  }

  NamedTensors all() const {
    NamedTensors state = network.state();
    state.merge(optimizer.state());
    state.merge(scaler.state());
    state.merge(generator().state());
    for (size_t i = 0; i < losses.size(); ++i) state[std::to_string(i)] = losses[i];
    for (auto& [name, tensor] : state) tensor = tensor.to(Device::cpu());
    return state;
  }
};

/// Returns the replays.
template <class Optimizer, class Options, class Story>
int64_t compare_with_plain(Precision precision, Options options, const Story& story) {
  const DeviceScope here(Device::cuda());
  const PrecisionScope scope(precision);
  NamedTensors ends[2];
  int64_t replays = 0;
  for (const bool captures : {false, true}) {
    set_seed(0);
    Learner<Optimizer> learner(captures, options);
    story(learner);
    ends[captures ? 1 : 0] = learner.all();
    replays = learner.graph.replays();
  }
  CHECK(same_bits(ends[0], ends[1]));
  return replays;
}

/// The obstacle that a graph finds in a step, whose results it must not change.
std::string obstacle_in(const std::function<Tensor(const Tensor&)>& step) {
  const DeviceScope here(Device::cuda());
  CudaGraph graph;
  for (int round = 0; round < 4; ++round) {
    const Tensor x = normal({5});
    const Random before = generator();
    const Tensor found = graph.run({x}, [&](const Tensors& in) { return step(in[0]); });
    generator() = before;
    CHECK(same_bits(found.to(Device::cpu()), step(x).to(Device::cpu())));
  }
  CHECK(graph.replays() == (graph.obstacle().empty() ? 2 : 0));
  return graph.obstacle();
}

}  // namespace

TEST_CASE("a captured step replays with a new rate, batch and dropout mask, and equals the plain one") {
  const auto seven_steps = [](auto& learner) {
    for (int step = 0; step < 7; ++step) learner.step();
  };
  CHECK(compare_with_plain<optim::AdamW>(Precision::fp16, optim::AdamOptions{}, seven_steps) == 4);
  CHECK(compare_with_plain<optim::Sgd>(Precision::fp32, optim::SgdOptions{.momentum = 0.9}, seven_steps) == 4);
}

TEST_CASE("evaluation, a smaller batch and replaced weights between replays change nothing") {
  const auto story = [](auto& learner) {
    for (int step = 0; step < 5; ++step) learner.step(), learner.evaluate();
    learner.step(3);
    for (int step = 0; step < 3; ++step) learner.step();
    learner.network.load_state(learner.network.state());
    for (int step = 0; step < 4; ++step) learner.step();
  };
  CHECK(compare_with_plain<optim::Adam>(Precision::bf16, optim::AdamOptions{}, story) == 4);
}

TEST_CASE("a step that a replay would get wrong stays plain, and the graph says why") {
  CHECK(obstacle_in([](const Tensor& x) { return x + uniform({5}); }).empty());
  CHECK(obstacle_in([](const Tensor& x) { return x * sum(x).item(); }) == "it copies a tensor to the host");
  CHECK(obstacle_in([](const Tensor& x) {
          return x + uniform({5}, 0, 1, generator().next_key(), Device::cpu()).to(x.device());
        }) == "it copies a tensor from the host");
  CHECK(obstacle_in([](const Tensor& x) { return x * static_cast<float>(generator().uniform()); }) ==
        "the host draws random numbers in it");
  Tensor kept;
  CHECK(obstacle_in([&](const Tensor& x) { return (kept = x + 1) * 2; }) == "it leaves new tensors behind");
}

TEST_CASE("an optimizer of one's own is not captured") {
  struct Plain : optim::Optimizer {
    Plain(const Parameters& parameters, double rate) : Optimizer(parameters, rate, 0) {}
    void update(const Update& turn) override { turn.weights -= turn.gradient * static_cast<float>(turn.learning_rate); }
  };
  const DeviceScope here(Device::cuda());
  const Parameter weights(normal({5}));
  Plain optimizer({weights}, 0.1);
  CudaGraph graph;
  graph.run({normal({5})}, [&](const Tensors& in) {
    Tape tape;
    tape.backward(sum(weights * in[0]));
    optimizer.step();
    return Tensor();
  });
  CHECK(graph.obstacle() == "its optimizer computes on the host");
}

TEST_CASE("a step that throws while it is captured leaves the GPU usable") {
  const DeviceScope here(Device::cuda());
  CudaGraph graph;
  const Tensor x = Tensor::full({4}, 2);
  graph.run({x}, [](const Tensors& in) { return in[0] + 1; });
  CHECK_ERROR(graph.run({x}, [](const Tensors& in) { return in[0] + sum(in[0]).item(); }), "cannot be captured");
  CHECK(sum(graph.run({x}, [](const Tensors& in) { return in[0] + 1; })).item() == 12);
}

#include <spool/tests/autograd/budget_checks.hpp>

#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

namespace spool::test {
namespace {

struct Step {
  std::vector<std::vector<float>> results;  // not tensors, which would count in later budgets
  TapeStatistics statistics;
  int64_t peak = 0;

  void keep(const Tensor& tensor) {
    if (tensor.defined() && tensor.device() != Device::meta()) results.push_back(tensor.to_vector());
  }
};

/// Ops on earlier values, some of them shared, views, held to the end, or never used.
Step random_graph(uint64_t seed, Device device, const TapeOptions& options) {
  const DeviceScope here(device);
  set_seed(seed);
  Random random(seed);
  const int64_t width = 32 << random.below(3);
  const Parameter start(normal({48, width})), weight(normal({width, width}, 0, 0.08F)), scale(normal({width})),
      shift(normal({width}));
  reset_peak_memory(device);
  Tape tape(options);
  std::vector<Variable> pool{start * 1.0F};
  for (int64_t ops = 10 + random.below(50); ops > 0; --ops) {
    const Variable a = random.below(3) > 0 ? pool.back() : pool[random.below(std::ssize(pool))];
    const Variable b = pool[random.below(std::ssize(pool))];
    switch (random.below(10)) {
      case 0: pool.push_back(tanh(a)); break;
      case 1: pool.push_back(a + b); break;
      case 2: pool.push_back(sigmoid(a) * b); break;
      case 3: pool.push_back(reshape(reshape(a, {-1}), a.shape())); break;
      case 4: pool.push_back(dropout(a, 0.2F)); break;
      case 5: pool.push_back(batch_norm(a, scale, shift, {.residual = b, .activation = Activation::relu})); break;
      case 6: pool.push_back(slice(concatenate({a, b}, 1), 1, 5, width + 5)); break;
      case 7: pool.push_back(reshape(max_pool(reshape(a, {1, 6, 8, width}), {3, 1, 1}), a.shape())); break;
      default: pool.push_back(dense(a, weight, shift, Activation::relu));
    }
    if (std::ssize(pool) > 2 + random.below(4)) pool.erase(pool.begin() + random.below(std::ssize(pool) - 1));
  }
  const Variable loss = mean(square(pool.back())) + mean(pool.front());
  pool.resize(random.below(2));
  if (random.below(4) == 0) tape.backward(loss, {.keep = true});
  tape.backward(loss);
  Step step{{}, tape.statistics(), memory_use(device).peak_bytes};
  step.keep(loss.value());
  for (const Variable& held : pool) step.keep(held.value());
  for (const Parameter& parameter : {start, weight, scale, shift}) step.keep(parameter.gradient());
  return step;
}

/// The gradients exist from the start, as in accumulation, so that a small batch's activations decide the peak.
Step model_step(const std::string& name, Device device, std::optional<int64_t> budget) {
  const DeviceScope here(device);
  set_seed(1);
  std::unique_ptr<nn::Module> network;
  std::function<Variable()> loss_of;
  if (name == "seq2seq") {
    network = std::make_unique<nn::Seq2seq>(
        nn::Seq2seqOptions{30, 30, 16, 32, 3, nn::Seq2seqOptions::Cell::lstm, true, 0.2F});
    loss_of = [&, tokens = uniform({16, 12}, 4, 30, RandomKey{1}, Device::cpu()).to(DType::int64).to(device)] {
      return static_cast<nn::Seq2seq&>(*network).loss(tokens, tokens);
    };
  } else {
    network = nn::image_model(name, {.classes = 5, .dropout = 0.3F});
    const int64_t size = name == "resnet18" ? 96 : name.starts_with("resnet50") ? 64 : 32;
    loss_of = [&, images = normal({4, size, size, 3}), labels = Tensor::zeros({4}, DType::int64)] {
      return cross_entropy(static_cast<nn::Layer&>(*network)(images), labels);
    };
  }
  for (const Parameter& parameter : network->parameters()) parameter.set_gradient(Tensor::zeros(parameter.shape()));
  reset_peak_memory(device);
  Step step;
  {
    Tape tape({budget});
    const Variable loss = loss_of();
    tape.backward(loss);
    step = {{}, tape.statistics(), memory_use(device).peak_bytes};
    step.keep(loss.value());
  }
  for (const Parameter& parameter : network->parameters()) step.keep(parameter.gradient());
  for (const auto& [key, tensor] : network->state()) {
    if (key.find("running_") != std::string::npos) step.keep(tensor);
  }
  return step;
}

}  // namespace

TapeStatistics check_random_graphs(Device device, int count, const std::string& spill_dir) {
  TapeStatistics total;
  for (int seed = 0; seed < count; ++seed) {
    const int64_t most = random_graph(seed, Device::meta(), {}).peak,
                  least = random_graph(seed, Device::meta(), {0}).peak;
    const Step expected = random_graph(seed, device, {});
    Random random(seed);
    for (const int64_t budget : {least, least + random.below(std::max<int64_t>(most - least, 1))}) {
      INFO("seed ", seed, ", a budget of ", budget, " from ", least, " to ", most);
      CHECK(random_graph(seed, Device::meta(), {budget}).peak <= budget);
      const Step found = random_graph(seed, device, {budget, spill_dir});
      CHECK((found.results == expected.results));
      total.replays += found.statistics.replays;
      total.spills += found.statistics.spills;
      total.prefetches += found.statistics.prefetches;
    }
  }
  return total;
}

void check_model_under_budget(const std::string& name, Device device) {
  INFO(name);
  // VGG's peak is a dense layer's gradient, which no budget lowers, so it gets the one that drops everything.
  const int64_t budget = name == "vgg16" ? 0 : model_step(name, Device::meta(), 0).peak + 4096;
  const Step found = model_step(name, device, budget);
  CHECK(found.statistics.replays + found.statistics.spills > 0);
  CHECK((found.results == model_step(name, device, {}).results));
}

}  // namespace spool::test

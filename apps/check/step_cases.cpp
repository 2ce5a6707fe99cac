#include <spool/apps/check/step_cases.hpp>

#include <spool/nn/models/transformer.hpp>
#include <spool/spool.hpp>

namespace spool::app {
namespace {

constexpr std::array rounded{1e-5, 2e-3, 3e-3, 2e-2}, exact{1e-5, 1e-5, 1e-5, 1e-5};
/// A ReLU whose input rounds to the other side of 0 moves the gradients further.
constexpr std::array with_relus{3e-3, 2e-2, 2e-2, 6e-2};

/// Numbers that every precision holds exactly, so that both devices start from the same, and break ties alike.
Tensor draw(const Shape& shape) {
  return uniform(shape, -1, 1).to(DType::bfloat16).to(DType::float16).to(DType::float32);
}

Tensor labels(const Shape& shape, int64_t first, int64_t count) {
  return uniform(shape, static_cast<float>(first), static_cast<float>(first + count) - 0.01F).to(DType::int64);
}

/// The result and the gradient.
Tensors dropped() {
  const Parameter x(draw({50, 40}));
  Tape tape;
  const Variable y = dropout(x, 0.3F);
  tape.backward(sum(y * draw(y.shape())));
  return {y.value(), x.gradient()};
}

/// Four steps with loss scaling, of which the second overflows.
template <class Optimizer, class Options>
StepCase optimizer(const char* name, Options options) {
  const auto run = [=] {
    const Parameter weights(draw({1001}));
    const Tensor before = weights.value().clone();
    Optimizer descent({weights}, options);
    optim::LossScaler scaler({.growth_interval = 2});
    for (const float factor : {1.0F, 1e38F, 1.0F, 1.0F}) {
      Tape tape;
      tape.backward(scaler.scale(sum(square(weights - draw({1001})))) * factor);
      descent.step(scaler.unscale({weights}));
    }
    return Tensors{weights.value() - before, scaler.state().at("scale")};
  };
  return {name, run, exact};
}

Tensors running_statistics() {
  nn::BatchNorm norm(24);
  norm(draw({300, 24}) + 5);
  return {norm.state().at("running_mean"), norm.state().at("running_var")};
}

/// Six steps, each with its own rate, batch and dropout mask, plainly and then by a CudaGraph. It gives 1 if the bits
/// are the same and, on a GPU, the last three steps were replays.
Tensors captured_steps() {
  Tensors ends;
  CudaGraph graph;
  for (const bool captured : {false, true}) {
    set_seed(0);
    nn::ResNet network({.block = nn::ResNetOptions::Block::cifar, .depths = {1, 1}, .classes = 10, .dropout = 0.3F});
    optim::AdamW adam(network.parameters());
    const auto step = [&](const Tensors& batch) {
      Tape tape;
      tape.backward(cross_entropy(network(batch[0]), batch[1]));
      adam.step();
      return Tensor();
    };
    for (int count = 1; count <= 6; ++count) {
      adam.set_learning_rate(0.01 / count);
      const Tensors batch{draw({4, 8, 8, 3}), labels({4}, 0, 10)};
      captured ? graph.run(batch, step) : step(batch);
    }
    Tensors parts;
    for (const auto& [name, tensor] : network.state())
      parts.push_back(tensor.to(Device::cpu()).to(DType::float32).reshape({-1}));
    ends.push_back(concatenate(parts, 0));
  }
  const bool replayed = !Device::current().is_cuda() || graph.replays() == 3;
  return {Tensor::full({}, replayed && ends[0].to_vector() == ends[1].to_vector() ? 1 : 0)};
}

Tensors pixels() { return {data::normalize(uniform({2, 9, 11, 3}, 0, 255).to(DType::uint8), {})}; }

// clang-format off
std::vector<StepCase> parts_of_a_step() {
  return {
      {"random numbers", [] { return Tensors{uniform({5001}), normal({5001})}; }, exact},
      {"pixels", pixels, exact},
      {"dropout", dropped, exact},
      {"running statistics", running_statistics, exact},
      optimizer<optim::Sgd>("sgd, with an overflow", optim::SgdOptions{0.1, 0.9, 0.01, true}),
      optimizer<optim::AdamW>("adam, with an overflow", optim::AdamOptions{.learning_rate = 0.1}),
      {"a captured step", captured_steps, exact, true},
  };
}
// clang-format on

/// The losses of three steps, and the first step's gradients as one vector.
Tensors three_steps(nn::Module& network, const std::function<Variable()>& loss_of) {
  const Parameters parameters = network.parameters();
  // At its random start, a deep network with batch norm magnifies rounding errors until any two runs disagree. With
  // most of its ReLUs open, it does not.
  const NamedTensors state = network.state();
  for (const Parameter& parameter : parameters) {
    const std::string owner = parameter.name().substr(0, parameter.name().rfind('.'));
    if (parameter.name() == owner + ".bias" && state.contains(owner + ".running_mean"))
      parameter.set_value(Tensor::full(parameter.shape(), 2));
  }
  optim::Sgd sgd(parameters, {.learning_rate = 1e-5});
  optim::LossScaler scaler({.initial_scale = 128});
  Tensors losses;
  Tensors gradients;
  for (int step = 0; step < 3; ++step) {
    Tape tape;
    const Variable loss = loss_of();
    tape.backward(scaler.scale(loss));
    const Tensor finite = scaler.unscale(parameters);
    losses.push_back(loss.value().reshape({1}));
    for (size_t i = 0; step == 0 && i < parameters.size(); ++i)
      gradients.push_back(parameters[i].gradient().reshape({-1}));
    sgd.step(finite);
  }
  return {concatenate(losses, 0), concatenate(gradients, 0)};
}

StepCase classifier(const nn::ImageModel& row) {
  const std::string& name = row.name;
  const auto run = [row, size = row.traits.smallest_size > 1 ? 2 * row.traits.smallest_size : row.traits.size] {
    const std::unique_ptr<nn::Layer> network = row.make({.classes = 10, .size = size});
    for (const Parameter& parameter : network->parameters()) {  // a head of zeros would hide all other gradients
      if (parameter.name() == "heads.head.weight") parameter.set_value(draw(parameter.shape()) * 0.03125F);
    }
    const Tensor images = draw({4, size, size, 3}), classes = labels({4}, 0, 10);
    return three_steps(*network, [&] { return cross_entropy((*network)(images), classes); });
  };
  // VGG has no norm to hold its ReLUs open, so rounding flips some.
  return {name, run, name.starts_with("vgg") ? std::array{1e-2, 1e-1, 1e-1, 3e-1} : with_relus};
}

Tensors translator(nn::EncoderDecoder&& network) {
  const Tensor source = labels({8, 11}, token::reserved, 400), target = labels({8, 9}, token::reserved, 400);
  return three_steps(network, [&] { return network.loss(source, target); });
}

}  // namespace

std::vector<StepCase> step_cases(const nn::ImageModels& models, const std::string& model) {
  const StepCase seq2seq{
      "seq2seq", [] { return translator(nn::Seq2seq({.source_words = 500, .target_words = 500, .dropout = 0.1F})); },
      rounded};
  const StepCase transformer{"transformer",
                             [] {
                               return translator(nn::Transformer({500, 2, 2, {.dropout = 0.1F}, 8}));
                             },
                             with_relus};
  if (model == transformer.name) return {transformer};
  if (!model.empty()) return {model == seq2seq.name ? seq2seq : classifier(nn::find_image_model(models, model))};
  std::vector<StepCase> all = parts_of_a_step();
  // The other built-in rows are these with more layers or channels.
  constexpr std::array samples{"resnet50", "resnet50-v1",     "resnet18",     "vgg16",   "resnet20",
                               "resnet56", "resnext50_32x4d", "mobilenet_v2", "vit_b_32"};
  const nn::ImageModels built_in = nn::image_models();
  for (const nn::ImageModel& row : models) {
    const auto same = [&](const nn::ImageModel& other) { return other.name == row.name; };
    if (std::count(samples.begin(), samples.end(), row.name) > 0 ||
        std::none_of(built_in.begin(), built_in.end(), same))
      all.push_back(classifier(row));
  }
  all.insert(all.end(), {seq2seq, transformer});
  return all;
}

}  // namespace spool::app

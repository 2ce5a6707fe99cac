#include <spool/apps/check_cases.hpp>

#include <spool/spool.hpp>

namespace spool::app {
namespace {

using Variables = std::vector<Variable>;

constexpr std::array rounded{1e-5, 2e-3, 3e-3, 2e-2}, exact{1e-5, 1e-5, 1e-5, 1e-5};

/// Numbers that every precision holds exactly, so that both devices start from the same, and break ties alike.
Tensor draw(const Shape& shape) {
  return uniform(shape, -1, 1).to(DType::bfloat16).to(DType::float16).to(DType::float32);
}

Tensor labels(const Shape& shape, int64_t first, int64_t count) {
  return uniform(shape, static_cast<float>(first), static_cast<float>(first + count) - 0.01F).to(DType::int64);
}

/// The output and all gradients. The first input is stored as a convolution's result would be.
CheckCase op(const char* name, const std::vector<Shape>& shapes, Variable (*function)(const Variables&)) {
  const auto run = [=] {
    Parameters parameters;
    for (const Shape& shape : shapes) parameters.emplace_back(draw(shape));
    Tape tape;
    Variables inputs(parameters.begin(), parameters.end());
    inputs[0] = convert(inputs[0], detail::product_dtype(Device::current()));
    const Variable output = function(inputs);
    tape.backward(sum(output * draw(output.shape())));
    Tensors results{output.value()};
    for (const Parameter& parameter : parameters) results.push_back(parameter.gradient());
    return results;
  };
  return {name, run, rounded};
}

/// A GPU has one kernel for each step if the hidden size is a multiple of 8, and else two.
template <class Layer, int Hidden>
Variable recurrence(const Variables& in) {
  return Layer(24, Hidden, {.bidirectional = true})(in[0], {7, 2, 5, 1, 7}).output;
}

/// Four steps with loss scaling, of which the second overflows.
template <class Optimizer, class Options>
CheckCase optimizer(const char* name, Options options) {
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
std::vector<CheckCase> kernel_cases() {
  return {
      {"random numbers", [] { return Tensors{uniform({5001}), normal({5001})}; }, exact},
      {"pixels", pixels, exact},
      op("elementwise", {{37, 64}}, [](const Variables& in) {
        return tanh(in[0]) + silu(in[0]) * sigmoid(-in[0]) + log(exp(in[0]) + sqrt(abs(in[0]) + 1)) + square(relu(in[0]));
      }),
      op("broadcasting", {{5, 1, 33}, {7, 1}}, [](const Variables& in) { return in[0] * in[1] - in[0] / (in[1] + 3); }),
      op("sum", {{3, 5000, 24}}, [](const Variables& in) { return sum(in[0], 1) + mean(in[0]); }),
      op("max", {{9, 700}}, [](const Variables& in) { return max(in[0], 1); }),
      op("rearranging", {{4, 9, 16}, {4, 3, 16}}, [](const Variables& in) {
        return permute(pad(concatenate({slice(in[0], 1, 1, 8, 2), in[1]}, 1), 2, 8, 3), {2, 0, 1});
      }),
      op("dropout", {{50, 40}}, [](const Variables& in) { return dropout(in[0], 0.3F); }),
      op("matmul", {{3, 33, 70}, {3, 70, 17}}, [](const Variables& in) { return matmul(in[0], in[1]); }),
      op("dense", {{48, 200}, {64, 200}, {64}}, [](const Variables& in) { return dense(in[0], in[1], in[2]); }),
      op("conv2d 3x3", {{4, 14, 14, 32}, {3, 3, 32, 64}, {64}}, [](const Variables& in) {
        return conv2d(in[0], in[1], in[2], {.padding = 1});
      }),
      op("conv2d 1x1, with a shortcut", {{4, 9, 9, 64}, {1, 1, 64, 64}}, [](const Variables& in) {
        return conv2d(in[0], in[1]) + in[0];
      }),
      op("conv2d 7x7, stride 2", {{2, 33, 31, 3}, {7, 7, 3, 20}}, [](const Variables& in) {
        return conv2d(in[0], in[1], {}, {.stride = 2, .padding = 3});
      }),
      op("conv2d 3x3, of 3 channels", {{2, 12, 13, 3}, {3, 3, 3, 16}}, [](const Variables& in) {
        return conv2d(in[0], in[1], {}, {.padding = 1});
      }),
      op("conv_transpose2d", {{3, 7, 6, 32}, {4, 4, 16, 32}, {16}}, [](const Variables& in) {
        return conv_transpose2d(in[0], in[1], in[2], {.stride = 2, .padding = 1});
      }),
      op("gelu and its kin", {{37, 64}}, [](const Variables& in) { return gelu(in[0]) + softplus(in[0]) + leaky_relu(in[0]); }),
      op("batch_norm", {{16, 20, 20, 24}, {24}, {24}}, [](const Variables& in) {
        return batch_norm(in[0], in[1], in[2], {.activation = Activation::relu});
      }),
      op("batch_norm, with a residual", {{4, 7, 7, 33}, {33}, {33}, {4, 7, 7, 33}}, [](const Variables& in) {
        return batch_norm(in[0], in[1], in[2], {.residual = in[3], .activation = Activation::relu});
      }),
      {"running statistics", running_statistics, exact},
      op("max_pool", {{2, 15, 14, 16}}, [](const Variables& in) { return max_pool(in[0], {3, 2, 1}); }),
      op("average_pool", {{2, 15, 14, 5}}, [](const Variables& in) {
        return adaptive_average_pool(average_pool(in[0], {3, 2, 1}), 3);
      }),
      op("softmax", {{19, 300}}, [](const Variables& in) { return softmax(in[0]) * 100 + log_softmax(in[0]); }),
      op("cross_entropy", {{40, 1000}}, [](const Variables& in) {
        return cross_entropy(in[0] * 4, labels({40}, 0, 5), {.label_smoothing = 0.1F, .ignore_index = 2});
      }),
      op("embedding", {{30, 48}}, [](const Variables& in) { return embedding(in[0], labels({200}, 0, 30)); }),
      op("lstm", {{5, 7, 24}}, recurrence<nn::Lstm, 136>),
      op("gru", {{5, 7, 24}}, recurrence<nn::Gru, 40>),
      op("lstm, by cuBLAS", {{5, 7, 24}}, recurrence<nn::Lstm, 21>),
      op("gru, by cuBLAS", {{5, 7, 24}}, recurrence<nn::Gru, 21>),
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

CheckCase classifier(const std::string& name) {
  const auto run = [name, size = nn::image_model_kind(name).cifar ? 16 : 64] {
    const std::unique_ptr<nn::Layer> network = nn::image_model(name, {.classes = 10});
    const Tensor images = draw({4, size, size, 3}), classes = labels({4}, 0, 10);
    return three_steps(*network, [&] { return cross_entropy((*network)(images), classes); });
  };
  // VGG has no norm to hold its ReLUs open, so rounding flips some.
  return {name, run, name == "vgg16" ? std::array{1e-2, 1e-1, 1e-1, 3e-1} : std::array{3e-3, 2e-2, 2e-2, 6e-2}};
}

Tensors translator() {
  nn::Seq2seq network({.source_words = 500, .target_words = 500, .dropout = 0.1F});
  const Tensor source = labels({8, 11}, token::reserved, 400), target = labels({8, 9}, token::reserved, 400);
  return three_steps(network, [&] { return network.loss(source, target); });
}

}  // namespace

std::vector<CheckCase> check_cases(const std::string& model) {
  const CheckCase seq2seq{"seq2seq", translator, rounded};
  if (!model.empty()) return {model == seq2seq.name ? seq2seq : classifier(model)};
  std::vector<CheckCase> all = kernel_cases();
  for (const nn::ImageModelKind& kind : nn::image_model_kinds()) all.push_back(classifier(kind.name));
  all.push_back(seq2seq);
  return all;
}

}  // namespace spool::app

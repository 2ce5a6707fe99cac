// A small ResNet, VGG and seq2seq, each with one batch.
#pragma once

#include <spool/spool.hpp>

namespace spool::test {

struct SmallModel {
  std::unique_ptr<nn::Module> network;
  Tensor inputs, targets;

  /// On the current device, from seed 0.
  explicit SmallModel(const std::string& name) {
    set_seed(0);
    if (name == "seq2seq") {
      network = std::make_unique<nn::Seq2seq>(
          nn::Seq2seqOptions{20, 20, 8, 16, 2, nn::Seq2seqOptions::Cell::lstm, true, 0.1F});
      inputs = Tensor::from<int64_t>({3, 5}, {2, 7, 8, 9, 3, 2, 5, 3, 0, 0, 2, 7, 7, 3, 0});
      targets = Tensor::from<int64_t>({3, 4}, {2, 9, 3, 0, 2, 11, 5, 3, 2, 9, 19, 3});
      return;
    }
    network = name == "vgg" ? vgg() : std::make_unique<nn::ResNet>(nn::ResNetOptions{.depths = {1, 1}, .classes = 5});
    inputs = normal({4, 16, 16, 3});
    targets = Tensor::from<int64_t>({4}, {0, 3, 1, 4}).to(Device::current());
  }

  Variable loss() const {
    if (auto* translator = dynamic_cast<nn::Seq2seq*>(network.get())) return translator->loss(inputs, targets);
    return cross_entropy(static_cast<nn::Layer&>(*network)(inputs), targets);
  }

  Tensor step(optim::Optimizer& optimizer, optim::LossScaler& scaler) const {
    Tape tape;
    const Variable value = loss();
    tape.backward(scaler.scale(value));
    optimizer.step(scaler.unscale(network->parameters()));
    return value.value();
  }

 private:
  /// VGG16's kinds of layer, in its order.
  static std::unique_ptr<nn::Module> vgg() {
    auto layers = std::make_unique<nn::Sequential>();
    for (const auto& [from, to] : {std::pair{3, 16}, {16, 32}}) {
      layers->append<nn::Conv2d>(from, to, nn::Conv2dOptions{.padding = 1, .activation = Activation::relu})
          .init_kaiming();
      layers->append<nn::MaxPool>();
    }
    layers->append([](const Variable& x) { return flatten(permute(adaptive_average_pool(x, 3), {0, 3, 1, 2})); });
    layers->append<nn::Dense>(32 * 3 * 3, 64, nn::DenseOptions{.activation = Activation::relu});
    layers->append<nn::Dropout>(0.1F);
    layers->append<nn::Dense>(64, 5);
    return layers;
  }
};

}  // namespace spool::test

// The VGG networks (Simonyan and Zisserman, 2014), under torchvision's names.
#pragma once

#include <spool/nn/batch_norm.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

struct VggOptions {
  int64_t classes = 1000, channels = 3;
  float dropout = 0.5F;
  std::array<int, 5> depths = {2, 2, 3, 3, 3};  // convolutions per stage; these are VGG16's
  bool batch_norm = false;
  float norm_momentum = 0.1F;
};

/// (N, H, W, channels) -> (N, classes), for images of 32x32 and more.
class Vgg : public Layer {
 public:
  explicit Vgg(VggOptions options = {}) {
    // Each ReLU is fused into the layer before it, but holds a place in torchvision's numbering.
    const auto fused_relu = [](const Variable& x) { return x; };
    int64_t channels = options.channels, width = 64;
    for (const int depth : options.depths) {
      for (int i = 0; i < depth; ++i, channels = width) {
        const Activation activation = options.batch_norm ? Activation::none : Activation::relu;
        features_.append<Conv2d>(channels, width, Conv2dOptions{.padding = 1, .activation = activation}).init_kaiming();
        if (options.batch_norm)
          features_.append<BatchNorm>(
              width, BatchNormOptions{.momentum = options.norm_momentum, .activation = Activation::relu});
        features_.append(fused_relu);
      }
      features_.append<MaxPool>();
      width = std::min<int64_t>(2 * width, 512);
    }
    for (const int64_t inputs : {512 * 7 * 7, 4096}) {
      init(classifier_.append<Dense>(inputs, 4096, DenseOptions{.activation = Activation::relu}));
      classifier_.append(fused_relu);
      classifier_.append<Dropout>(options.dropout);
    }
    init(classifier_.append<Dense>(4096, options.classes));
  }
  Vgg(Module& parent, const std::string& name, VggOptions options = {}) : Vgg(options) { attach(parent, name); }

  Variable operator()(const Variable& images) override {
    const Variable map = adaptive_average_pool(features_(images), 7);
    return classifier_(flatten(permute(map, {0, 3, 1, 2})));  // channels first, as PyTorch's weights expect
  }

 private:
  static void init(Dense& layer) {
    layer.weight.set_value(normal(layer.weight.shape(), 0, 0.01F));
    layer.bias.set_value(Tensor::zeros(layer.bias.shape()));
  }

  Sequential features_{*this, "features"}, classifier_{*this, "classifier"};
};

}  // namespace spool::nn

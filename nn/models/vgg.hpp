// VGG16 (Simonyan and Zisserman, 2014), under torchvision's names.
#pragma once

#include <spool/nn/conv.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

struct VggOptions {
  int64_t classes = 1000, channels = 3;
  float dropout = 0.5F;
};

/// (N, H, W, channels) -> (N, classes), for images of 32x32 and more.
class Vgg16 : public Layer {
 public:
  explicit Vgg16(VggOptions options = {}) {
    // Each ReLU is fused into the layer before it, but holds a place in torchvision's numbering.
    const auto fused_relu = [](const Variable& x) { return x; };
    int64_t channels = options.channels;
    for (const auto& [depth, width] : {std::pair{2, 64}, {2, 128}, {3, 256}, {3, 512}, {3, 512}}) {
      for (int i = 0; i < depth; ++i, channels = width) {
        features_.append<Conv2d>(channels, width, Conv2dOptions{.padding = 1, .activation = Activation::relu})
            .init_kaiming();
        features_.append(fused_relu);
      }
      features_.append<MaxPool>();
    }
    for (const int64_t inputs : {512 * 7 * 7, 4096}) {
      init(classifier_.append<Dense>(inputs, 4096, DenseOptions{.activation = Activation::relu}));
      classifier_.append(fused_relu);
      classifier_.append<Dropout>(options.dropout);
    }
    init(classifier_.append<Dense>(4096, options.classes));
  }
  Vgg16(Module& parent, const std::string& name, VggOptions options = {}) : Vgg16(options) { attach(parent, name); }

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

// MobileNetV2 (Sandler et al., 2018), under torchvision's names.
#pragma once

#include <spool/nn/batch_norm.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

struct MobileNetOptions {
  int64_t classes = 1000, channels = 3;
  float dropout = 0.2F, norm_momentum = 0.1F;
};

/// (N, H, W, channels) -> (N, classes).
class MobileNetV2 : public Layer {
 public:
  explicit MobileNetV2(MobileNetOptions options = {}) {
    struct Stage {
      int64_t expansion, width, depth, stride;
    };
    constexpr Stage stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    const float momentum = options.norm_momentum;
    int64_t channels = 32;
    append_unit(features_, options.channels, channels, {.stride = 2, .momentum = momentum});
    for (const Stage& stage : stages) {
      for (int64_t i = 0; i < stage.depth; ++i, channels = stage.width)
        features_.append<Block>(channels, stage.expansion * channels, stage.width, i == 0 ? stage.stride : 1, momentum);
    }
    append_unit(features_, channels, 1280, {.kernel = 1, .momentum = momentum});
    classifier_.append<Dropout>(options.dropout);
    const Dense& head = classifier_.append<Dense>(1280, options.classes);
    head.weight.set_value(normal(head.weight.shape(), 0, 0.01F));
    head.bias.set_value(Tensor::zeros(head.bias.shape()));
  }
  MobileNetV2(Module& parent, const std::string& name, MobileNetOptions options = {}) : MobileNetV2(options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& images) override { return classifier_(global_average_pool(features_(images))); }

 private:
  static void append_unit(Sequential& to, int64_t inputs, int64_t outputs, ConvNormOptions options) {
    options.activation = Activation::relu6;
    to.append<ConvNorm>(inputs, outputs, options).conv.init_kaiming();
  }

  /// Widens, filters each channel by itself, and narrows again. If the shape stays, the input is added.
  class Block : public Layer {
   public:
    Block(int64_t inputs, int64_t middle, int64_t outputs, int64_t stride, float momentum)
        : adds_input_(stride == 1 && inputs == outputs) {
      const int widens = middle != inputs ? 1 : 0;
      if (widens == 1) append_unit(steps_, inputs, middle, {.kernel = 1, .momentum = momentum});
      append_unit(steps_, middle, middle, {.stride = stride, .groups = middle, .momentum = momentum});
      narrow_ =
          &steps_.add<Conv2d>(std::to_string(widens + 1), middle, outputs, Conv2dOptions{.kernel = 1, .bias = false});
      norm_ = &steps_.add<BatchNorm>(std::to_string(widens + 2), outputs, BatchNormOptions{.momentum = momentum});
      narrow_->init_kaiming();
    }

    Variable operator()(const Variable& x) override {
      return (*norm_)(*narrow_, steps_(x), adds_input_ ? x : Variable());
    }

   private:
    Sequential steps_{*this, "conv"};
    Conv2d* narrow_;
    BatchNorm* norm_;
    bool adds_input_;
  };

  Sequential features_{*this, "features"}, classifier_{*this, "classifier"};
};

}  // namespace spool::nn

// The vision transformer (Dosovitskiy et al., 2020), under torchvision's names.
#pragma once

#include <spool/nn/attention.hpp>
#include <spool/nn/conv.hpp>
#include <spool/nn/layer_norm.hpp>

namespace spool::nn {

struct VisionTransformerOptions {
  int64_t classes = 1000, channels = 3;
  Extent size = 224;  // of the images, since each patch has an embedding of its position
  int64_t patch = 16, layers = 12, heads = 12, width = 768;
  float dropout = 0;
};

/// (N, size.height, size.width, channels) -> (N, classes).
class VisionTransformer : public Layer {
 public:
  explicit VisionTransformer(const VisionTransformerOptions& options = {})
      : class_token_(parameter("class_token", Tensor::zeros({1, 1, options.width}))),
        patches_(*this, "conv_proj", options.channels, options.width,
                 {.kernel = options.patch, .stride = options.patch}),
        encoder_(*this, options),
        head_(add<Module>("heads").add<Dense>("head", options.width, options.classes)) {
    const auto fan = static_cast<float>(options.patch * options.patch * options.channels);
    patches_.weight.set_value(normal(patches_.weight.shape(), 0, 1 / std::sqrt(fan)));
    for (const Parameter& zeroed : {patches_.bias, head_.weight, head_.bias})
      zeroed.set_value(Tensor::zeros(zeroed.shape()));
  }
  VisionTransformer(Module& parent, const std::string& name, const VisionTransformerOptions& options = {})
      : VisionTransformer(options) {
    attach(parent, name);
  }

  Variable operator()(const Variable& images) override {
    const Variable grid = patches_(images);
    const int64_t batch = grid.shape()[0], count = grid.shape()[1] * grid.shape()[2], width = grid.shape()[3];
    const Variable tokens =
        concatenate({broadcast_to(class_token_, {batch, 1, width}), reshape(grid, {batch, count, width})}, 1);
    return head_(flatten(slice(encoder_(tokens), 1, 0, 1)));
  }

 private:
  static constexpr LayerNormOptions norm_options{.epsilon = 1e-6F};

  struct Block : Layer {
    LayerNorm first;
    MultiheadAttention attend;
    Dropout drop;
    LayerNorm second;
    Sequential mlp{*this, "mlp"};

    explicit Block(const VisionTransformerOptions& options)
        : first(*this, "ln_1", options.width, norm_options),
          attend(*this, "self_attention", options.width, options.heads),
          drop(*this, "dropout", options.dropout),
          second(*this, "ln_2", options.width, norm_options) {
      append_dense(options.width, 4 * options.width);
      mlp.append(gelu);
      mlp.append<Dropout>(options.dropout);
      append_dense(4 * options.width, options.width);
      mlp.append<Dropout>(options.dropout);
    }

    void append_dense(int64_t inputs, int64_t outputs) {
      const Dense& layer = mlp.append<Dense>(inputs, outputs);
      layer.weight.set_value(xavier_uniform(outputs, inputs));
      layer.bias.set_value(normal({outputs}, 0, 1e-6F));
    }

    Variable operator()(const Variable& x) override {
      const Variable y = x + drop(attend(first(x)));
      return y + mlp(second(y));
    }
  };

  struct Encoder : Layer {
    const Parameter positions;
    Dropout drop;
    Module layers{*this, "layers"};
    LayerNorm norm;
    std::vector<Block*> blocks;

    Encoder(Module& parent, const VisionTransformerOptions& options)
        : Layer(parent, "encoder"),
          positions(parameter(
              "pos_embedding",
              normal(
                  {1, 1 + (options.size.height / options.patch) * (options.size.width / options.patch), options.width},
                  0, 0.02F))),
          drop(*this, "dropout", options.dropout),
          norm(*this, "ln", options.width, norm_options) {
      for (int64_t i = 0; i < options.layers; ++i)
        blocks.push_back(&layers.add<Block>("encoder_layer_" + std::to_string(i), options));
    }

    Variable operator()(const Variable& tokens) override {
      detail::require(tokens.shape()[1] == positions.shape()[1], "VisionTransformer", "the images have ",
                      tokens.shape()[1] - 1, " patches, but the network was made for ", positions.shape()[1] - 1,
                      ". Use images of its size.");
      Variable x = drop(tokens + positions);
      for (Block* block : blocks) x = (*block)(x);
      return norm(x);
    }
  };

  const Parameter class_token_;
  Conv2d patches_;
  Encoder encoder_;
  Dense& head_;
};

}  // namespace spool::nn

// The vision transformer (Dosovitskiy et al., 2020), under torchvision's names.
#pragma once

#include <spool/nn/conv.hpp>
#include <spool/nn/transformer_layer.hpp>

namespace spool::nn {

struct VisionTransformerOptions {
  int64_t classes = 1000, channels = 3;
  Extent size = 224;  // of the images, since each patch has an embedding of its position
  int64_t patch = 16, layers = 12, heads = 12, width = 768;
  float dropout = 0;
  int64_t inner = 0;  // the feed-forward layers' width; 0 for four times `width`
  float epsilon = 1e-6F;
  bool layer_scale = false;  // as in TransformerLayerOptions
  bool joins_mean = false;   // the last layer reads the class token and then the mean patch token, as DINOv2's does
};

/// (N, size.height, size.width, channels) -> (N, classes).
class VisionTransformer : public Layer {
 public:
  explicit VisionTransformer(const VisionTransformerOptions& options = {})
      : class_token_(parameter("class_token", Tensor::zeros({1, 1, options.width}))),
        patches_(*this, "conv_proj", options.channels, options.width,
                 {.kernel = options.patch, .stride = options.patch}),
        encoder_(*this, options),
        head_(add<Module>("heads").add<Dense>("head", options.width * (options.joins_mean ? 2 : 1), options.classes)) {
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
    return head_(flatten(encoder_(tokens)));
  }

 private:
  struct Encoder : Layer {
    const Parameter positions;
    Dropout drop;
    Module layers{*this, "layers"};
    LayerNorm norm;
    std::vector<TransformerLayer*> blocks;
    const bool joins_mean;

    Encoder(Module& parent, const VisionTransformerOptions& options)
        : Layer(parent, "encoder"),
          positions(parameter(
              "pos_embedding",
              normal(
                  {1, 1 + (options.size.height / options.patch) * (options.size.width / options.patch), options.width},
                  0, 0.02F))),
          drop(*this, "dropout", options.dropout),
          norm(*this, "ln", options.width, {.epsilon = options.epsilon}),
          joins_mean(options.joins_mean) {
      for (int64_t i = 0; i < options.layers; ++i)
        blocks.push_back(&layers.add<TransformerLayer>(
            "encoder_layer_" + std::to_string(i),
            TransformerLayerOptions{.width = options.width,
                                    .heads = options.heads,
                                    .inner = options.inner > 0 ? options.inner : 4 * options.width,
                                    .dropout = options.dropout,
                                    .inner_dropout = options.dropout,
                                    .epsilon = options.epsilon,
                                    .function = TransformerLayerOptions::Function::gelu,
                                    .layer_scale = options.layer_scale}));
    }

    Variable operator()(const Variable& tokens) override {
      detail::require(tokens.shape()[1] == positions.shape()[1], "VisionTransformer", "the images have ",
                      tokens.shape()[1] - 1, " patches, but the network was made for ", positions.shape()[1] - 1,
                      ". Use images of its size.");
      Variable x = drop(tokens + positions);
      for (TransformerLayer* block : blocks) {
        x = block->attend(x);
        x = block->feed_forward(block == blocks.back() && !joins_mean ? slice(x, 1, 0, 1)
                                                                      : x);  // only the class token goes on
      }
      x = norm(x);
      return joins_mean
                 ? concatenate({slice(x, 1, 0, 1), mean(slice(x, 1, 1, x.shape()[1]), 1, {.keep_axis = true})}, 1)
                 : x;
    }
  };

  const Parameter class_token_;
  Conv2d patches_;
  Encoder encoder_;
  Dense& head_;
};

}  // namespace spool::nn

// Residual networks (He et al., 2015), with their wide and ResNeXt forms, under torchvision's names.
#pragma once

#include <spool/nn/batch_norm.hpp>
#include <spool/nn/dense.hpp>

namespace spool::nn {

struct ResNetOptions {
  enum class Block {
    basic,          // 3x3, 3x3
    bottleneck,     // 1x1, 3x3 with the stride, 1x1: torchvision's "v1.5"
    bottleneck_v1,  // the stride on the first 1x1, as in the paper
    cifar,  // basic, with shortcuts that have no parameters; the network is narrow and keeps the image's size at first
  };
  Block block = Block::bottleneck;
  std::vector<int> depths = {3, 4, 6, 3};  // blocks per stage
  int64_t classes = 1000, channels = 3;
  float norm_momentum = 0.1F;
  float dropout = 0;  // before the last layer
  /// Of a bottleneck's 3x3 convolution, in the first stage.
  int64_t groups = 1, group_width = 64;
};

/// (N, H, W, channels) -> (N, classes).
class ResNet : public Layer {
 public:
  explicit ResNet(const ResNetOptions& options = {}) : options_(options) {
    const bool cifar = options.block == Kind::cifar;
    int64_t width = cifar ? 16 : 64;
    int64_t channels = width;
    stem_ =
        Unit(*this, "conv1", "bn1", {options.channels, width, cifar ? 3 : 7, cifar ? 1 : 2}, options, Activation::relu);
    if (!cifar) rest_.push_back(&add<MaxPool>("maxpool", PoolOptions{.kernel = 3, .stride = 2, .padding = 1}));
    for (size_t stage = 0; stage < options.depths.size(); ++stage, width *= 2) {
      auto& blocks = add<Sequential>("layer" + std::to_string(stage + 1));
      for (int i = 0; i < options.depths[stage]; ++i) {
        channels = blocks.append<Block>(options, channels, width, stage > 0 && i == 0 ? 2 : 1).outputs;
      }
      rest_.push_back(&blocks);
    }
    dropout_ = &add<Dropout>("dropout", options.dropout);
    head_ = &add<Dense>("fc", channels, options.classes);
  }
  ResNet(Module& parent, const std::string& name, const ResNetOptions& options = {}) : ResNet(options) {
    attach(parent, name);
  }

  const ResNetOptions& options() const { return options_; }

  Variable operator()(const Variable& images) override {
    Variable x = stem_(images);
    for (Layer* layer : rest_) x = (*layer)(x);
    return (*head_)((*dropout_)(global_average_pool(x)));
  }

 private:
  using Kind = ResNetOptions::Block;

  struct Filter {
    int64_t inputs, outputs, kernel, stride, groups = 1;
  };

  /// A convolution and its batch norm.
  struct Unit {
    Conv2d* conv = nullptr;
    BatchNorm* norm = nullptr;

    Unit() = default;
    Unit(Module& owner, const std::string& conv_name, const std::string& norm_name, Filter filter,
         const ResNetOptions& options, Activation activation)
        : conv(&owner.add<Conv2d>(conv_name, filter.inputs, filter.outputs,
                                  Conv2dOptions{.kernel = filter.kernel,
                                                .stride = filter.stride,
                                                .padding = filter.kernel / 2,
                                                .bias = false,
                                                .groups = filter.groups})),
          norm(&owner.add<BatchNorm>(norm_name, filter.outputs,
                                     BatchNormOptions{.momentum = options.norm_momentum, .activation = activation})) {
      if (options.block != Kind::cifar) conv->init_kaiming();
    }

    Variable operator()(const Variable& x, const Variable& residual = {}) const { return (*norm)(*conv, x, residual); }
  };

  /// relu(units(x) + shortcut(x)).
  class Block : public Module {
   public:
    int64_t outputs;

    Block(const ResNetOptions& options, int64_t inputs, int64_t width, int64_t stride) {
      const bool early = options.block == Kind::bottleneck_v1;
      const int64_t middle = width * options.group_width / 64 * options.groups;
      const std::vector<Filter> filters =
          early || options.block == Kind::bottleneck
              ? std::vector<Filter>{{inputs, middle, 1, early ? stride : 1},
                                    {middle, middle, 3, early ? 1 : stride, options.groups},
                                    {middle, 4 * width, 1, 1}}
              : std::vector<Filter>{{inputs, width, 3, stride}, {width, width, 3, 1}};
      for (const Filter& filter : filters) {
        const std::string number = std::to_string(units_.size() + 1);
        units_.emplace_back(*this, "conv" + number, "bn" + number, filter, options, Activation::relu);
      }
      outputs = filters.back().outputs;
      if (outputs != inputs && options.block != Kind::cifar) {
        projection_ =
            Unit(add<Module>("downsample"), "0", "1", {inputs, outputs, 1, stride}, options, Activation::none);
      }
    }

    Variable operator()(const Variable& x) const {
      const Variable residual = shortcut(x);  // first, so that backward adds its sparse gradient to the dense one
      Variable y = x;
      for (size_t i = 0; i + 1 < units_.size(); ++i) y = units_[i](y);
      return units_.back()(y, residual);
    }

   private:
    Variable shortcut(const Variable& x) const {
      if (projection_.conv != nullptr) return projection_(x);
      const int64_t extra = outputs - x.shape()[-1];
      if (extra == 0) return x;
      return pad(slice(slice(x, 1, 0, x.shape()[1], 2), 2, 0, x.shape()[2], 2), 3, extra / 2, extra / 2);
    }

    std::vector<Unit> units_;
    Unit projection_;
  };

  ResNetOptions options_;
  Unit stem_;
  std::vector<Layer*> rest_;
  Dropout* dropout_;
  Dense* head_;
};

}  // namespace spool::nn

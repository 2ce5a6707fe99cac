// The image classifiers by name.
#pragma once

#include <optional>
#include <spool/nn/module.hpp>

namespace spool::nn {

/// A network and what it was designed for.
struct ImageModelKind {
  std::string name;
  int64_t classes, image_size, smallest_image;
  bool cifar;  // for small images
};

std::vector<ImageModelKind> image_model_kinds();

ImageModelKind image_model_kind(const std::string& name);

struct ImageModelOptions {
  std::optional<int64_t> classes = {};  // the kind's own by default
  int64_t channels = 3;
  std::optional<float> dropout = {};  // 0.5 for VGG and 0 for the ResNets by default
  float norm_momentum = 0.1F;
};

/// A new classifier, (N, H, W, channels) -> (N, classes), on the current device.
std::unique_ptr<Layer> image_model(const std::string& name, const ImageModelOptions& options = {});

}  // namespace spool::nn

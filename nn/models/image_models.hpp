// The table of image classifiers. A row has all that the program and Classifier need to know of a network.
#pragma once

#include <optional>
#include <spool/nn/module.hpp>

namespace spool::nn {

struct ImageModelOptions {
  std::optional<int64_t> classes = {};  // the row's own by default; a row's factory always gets a number
  int64_t channels = 3;
  std::optional<float> dropout = {};  // by default 0.5 for VGG, 0.2 for MobileNet, and else 0
  float norm_momentum = 0.1F;
  std::optional<Extent> size = {};  // of the images, for a network that depends on it; the row's own by default
};

/// What a network was designed for. The data and the flags may overrule it.
struct ImageModelTraits {
  int64_t size = 224;       // of its square input
  std::string head = "fc";  // its last layer, which fine-tuning replaces
  int64_t smallest_size = 1;
  /// Small pictures, like CIFAR's, are augmented by a padded crop. Photographs get a resized one.
  bool small_pictures = size <= 64;
  int64_t classes = small_pictures ? 10 : 1000, batch_size = small_pictures ? 128 : 32;
  double crop_fraction = small_pictures ? 1 : 0.875;
  std::vector<float> mean = {0.485F, 0.456F, 0.406F}, deviation = {0.229F, 0.224F, 0.225F};
};

struct ImageModel {
  std::string name;
  /// A new network, (N, H, W, channels) -> (N, classes), on the current device. That may be `meta`.
  std::function<std::unique_ptr<Layer>(const ImageModelOptions&)> make;
  ImageModelTraits traits = {};
};

using ImageModels = std::vector<ImageModel>;

/// A row for a module of your own. Its constructor takes an ImageModelOptions, or the classes and the channels.
template <class Network>
ImageModel image_model_of(std::string name, ImageModelTraits traits = {}) {
  static_assert(std::is_base_of_v<Layer, Network>, "derive the network from nn::Layer, and override its operator()");
  const auto make = [](const ImageModelOptions& options) -> std::unique_ptr<Layer> {
    if constexpr (std::is_constructible_v<Network, const ImageModelOptions&>) {
      return std::make_unique<Network>(options);
    } else {
      return std::make_unique<Network>(*options.classes, options.channels);
    }
  };
  return {std::move(name), make, std::move(traits)};
}

/// The built-in rows, and then these. One with a built-in name takes that row's place.
ImageModels image_models(const ImageModels& more = {});

struct VisionTransformerOptions;

/// A row for a vision transformer of these sizes.
ImageModel vit_model(std::string name, const VisionTransformerOptions& sizes);

/// The row of the CIFAR network of depth N = 6n + 2, if the name is "resnetN" or "resnetN-cifar".
std::optional<ImageModel> cifar_resnet(const std::string& name);
/// The table's row of this name, or else `cifar_resnet`'s. If there is neither, the Error lists the names.
ImageModel find_image_model(const ImageModels& table, const std::string& name);

/// A new built-in classifier.
std::unique_ptr<Layer> image_model(const std::string& name, const ImageModelOptions& options = {});

}  // namespace spool::nn

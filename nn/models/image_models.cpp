#include <spool/nn/models/image_models.hpp>

#include <spool/nn/models/resnet.hpp>
#include <spool/nn/models/vgg.hpp>

namespace spool::nn {

std::vector<ImageModelKind> image_model_kinds() {
  return {{"resnet50", 1000, 224, 32, false}, {"resnet50-v1", 1000, 224, 32, false}, {"resnet18", 1000, 224, 32, false},
          {"vgg16", 1000, 224, 32, false},    {"resnet20", 10, 32, 8, true},         {"resnet56", 10, 32, 8, true}};
}

ImageModelKind image_model_kind(const std::string& name) {
  std::string names;
  for (const ImageModelKind& kind : image_model_kinds()) {
    if (kind.name == name) return kind;
    names += (names.empty() ? "" : ", ") + kind.name;
  }
  throw Error("there is no image model '" + name + "'. The choices are " + names + ".");
}

std::unique_ptr<Layer> image_model(const std::string& name, const ImageModelOptions& options) {
  const int64_t classes = options.classes.value_or(image_model_kind(name).classes);  // this checks the name, too
  const auto resnet = [&](ResNetOptions::Block block, std::vector<int> depths) {
    return std::make_unique<ResNet>(ResNetOptions{block, std::move(depths), classes, options.channels,
                                                  options.norm_momentum, options.dropout.value_or(0)});
  };
  if (name == "resnet50") return resnet(ResNetOptions::Block::bottleneck, {3, 4, 6, 3});
  if (name == "resnet50-v1") return resnet(ResNetOptions::Block::bottleneck_v1, {3, 4, 6, 3});
  if (name == "resnet18") return resnet(ResNetOptions::Block::basic, {2, 2, 2, 2});
  if (name == "resnet20") return resnet(ResNetOptions::Block::cifar, {3, 3, 3});
  if (name == "resnet56") return resnet(ResNetOptions::Block::cifar, {9, 9, 9});
  return std::make_unique<Vgg16>(VggOptions{classes, options.channels, options.dropout.value_or(0.5F)});
}

}  // namespace spool::nn

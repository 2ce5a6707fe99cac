#include <spool/nn/models/image_models.hpp>

#include <spool/nn/models/resnet.hpp>
#include <spool/nn/models/vgg.hpp>

namespace spool::nn {
namespace {

using Block = ResNetOptions::Block;

auto resnet(Block block, const std::vector<int>& depths) {
  return [=](const ImageModelOptions& options) {
    return std::make_unique<ResNet>(ResNetOptions{block, depths, *options.classes, options.channels,
                                                  options.norm_momentum, options.dropout.value_or(0)});
  };
}

std::unique_ptr<Layer> vgg16(const ImageModelOptions& options) {
  return std::make_unique<Vgg16>(VggOptions{*options.classes, options.channels, options.dropout.value_or(0.5F)});
}

ImageModelKind kind_of(const ImageModel& row) {
  return {row.name, row.traits.classes, row.traits.size, row.traits.smallest_size, row.traits.small_pictures};
}

}  // namespace

ImageModels image_models(const ImageModels& more) {
  const ImageModelTraits imagenet{.smallest_size = 32}, cifar{.size = 32, .smallest_size = 8};
  ImageModels table{{"resnet50", resnet(Block::bottleneck, {3, 4, 6, 3}), imagenet},
                    {"resnet50-v1", resnet(Block::bottleneck_v1, {3, 4, 6, 3}), imagenet},
                    {"resnet18", resnet(Block::basic, {2, 2, 2, 2}), imagenet},
                    {"vgg16", vgg16, {.head = "classifier.6", .smallest_size = 32}},
                    {"resnet20", resnet(Block::cifar, {3, 3, 3}), cifar},
                    {"resnet56", resnet(Block::cifar, {9, 9, 9}), cifar}};
  for (const ImageModel& row : more) {
    const auto same = [&](const ImageModel& other) { return other.name == row.name; };
    detail::require(!row.name.empty() && row.name != "seq2seq" && std::none_of(table.begin(), table.end(), same),
                    "the table of models", "the name '", row.name, "' is empty or taken; each model needs its own.");
    detail::require(row.make && std::min({row.traits.size, row.traits.classes, row.traits.batch_size}) > 0,
                    "the table of models", row.name, " needs a factory, and a size, classes and a batch size above 0.");
    table.push_back(row);
  }
  return table;
}

ImageModel find_image_model(const ImageModels& table, const std::string& name) {
  std::string names;
  for (const ImageModel& row : table) {
    if (row.name == name) return row;
    names += (names.empty() ? "" : ", ") + row.name;
  }
  throw Error("there is no image model '" + name + "'. The choices are " + names + ".");
}

std::unique_ptr<Layer> image_model(const std::string& name, const ImageModelOptions& options) {
  const ImageModel row = find_image_model(image_models(), name);
  ImageModelOptions complete = options;
  complete.classes = options.classes.value_or(row.traits.classes);
  return row.make(complete);
}

std::vector<ImageModelKind> image_model_kinds() {
  std::vector<ImageModelKind> kinds;
  for (const ImageModel& row : image_models()) kinds.push_back(kind_of(row));
  return kinds;
}

ImageModelKind image_model_kind(const std::string& name) { return kind_of(find_image_model(image_models(), name)); }

}  // namespace spool::nn

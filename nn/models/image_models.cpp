#include <spool/nn/models/image_models.hpp>

#include <charconv>
#include <spool/nn/models/mobilenet.hpp>
#include <spool/nn/models/resnet.hpp>
#include <spool/nn/models/vgg.hpp>
#include <spool/nn/models/vit.hpp>

namespace spool::nn {
namespace {

using Block = ResNetOptions::Block;

ImageModel resnet(std::string name, Block block, const std::vector<int>& depths, int64_t groups = 1,
                  int64_t group_width = 64) {
  const auto make = [=](const ImageModelOptions& options) {
    return std::make_unique<ResNet>(ResNetOptions{block, depths, *options.classes, options.channels,
                                                  options.norm_momentum, options.dropout.value_or(0), groups,
                                                  group_width});
  };
  const bool cifar = block == Block::cifar;
  return {std::move(name), make, {.size = cifar ? 32 : 224, .smallest_size = cifar ? 8 : 32}};
}

ImageModel vgg(const std::string& name, std::array<int, 5> depths, bool batch_norm) {
  const auto make = [=](const ImageModelOptions& options) {
    return std::make_unique<Vgg>(VggOptions{*options.classes, options.channels, options.dropout.value_or(0.5F), depths,
                                            batch_norm, options.norm_momentum});
  };
  return {name + (batch_norm ? "_bn" : ""), make, {.head = "classifier.6", .smallest_size = 32}};
}

std::unique_ptr<Layer> mobilenet_v2(const ImageModelOptions& options) {
  return std::make_unique<MobileNetV2>(
      MobileNetOptions{*options.classes, options.channels, options.dropout.value_or(0.2F), options.norm_momentum});
}

ImageModels built_in_models() {
  const std::vector<int> fifty{3, 4, 6, 3}, hundred{3, 4, 23, 3}, deepest{3, 8, 36, 3};
  ImageModels table{resnet("resnet50", Block::bottleneck, fifty),
                    resnet("resnet50-v1", Block::bottleneck_v1, fifty),
                    resnet("resnet18", Block::basic, {2, 2, 2, 2}),
                    vgg("vgg16", {2, 2, 3, 3, 3}, false),
                    *cifar_resnet("resnet20"),
                    *cifar_resnet("resnet56"),
                    *cifar_resnet("resnet32"),
                    *cifar_resnet("resnet44"),
                    *cifar_resnet("resnet110"),
                    resnet("resnet34", Block::basic, fifty),
                    resnet("resnet101", Block::bottleneck, hundred),
                    resnet("resnet101-v1", Block::bottleneck_v1, hundred),
                    resnet("resnet152", Block::bottleneck, deepest),
                    resnet("resnet152-v1", Block::bottleneck_v1, deepest),
                    resnet("wide_resnet50_2", Block::bottleneck, fifty, 1, 128),
                    resnet("wide_resnet101_2", Block::bottleneck, hundred, 1, 128),
                    resnet("resnext50_32x4d", Block::bottleneck, fifty, 32, 4),
                    resnet("resnext101_32x8d", Block::bottleneck, hundred, 32, 8),
                    resnet("resnext101_64x4d", Block::bottleneck, hundred, 64, 4)};
  for (const bool batch_norm : {false, true}) {
    table.push_back(vgg("vgg11", {1, 1, 2, 2, 2}, batch_norm));
    table.push_back(vgg("vgg13", {2, 2, 2, 2, 2}, batch_norm));
    if (batch_norm) table.push_back(vgg("vgg16", {2, 2, 3, 3, 3}, batch_norm));
    table.push_back(vgg("vgg19", {2, 2, 4, 4, 4}, batch_norm));
  }
  table.insert(table.end(), {{"mobilenet_v2", mobilenet_v2, {.head = "classifier.1", .smallest_size = 32}},
                             vit_model("vit_b_16", {}),
                             vit_model("vit_b_32", {.patch = 32})});
  return table;
}

}  // namespace

ImageModel vit_model(std::string name, const VisionTransformerOptions& sizes) {
  const auto make = [=](const ImageModelOptions& options) {
    VisionTransformerOptions own = sizes;
    own.classes = *options.classes;
    own.channels = options.channels;
    own.size = options.size.value_or(sizes.size);
    own.dropout = options.dropout.value_or(0);
    return std::make_unique<VisionTransformer>(own);
  };
  return {std::move(name), make, {.head = "heads.head", .smallest_size = sizes.patch}};
}

std::optional<ImageModel> cifar_resnet(const std::string& name) {
  constexpr int deepest = 1202;
  constexpr std::string_view family = "resnet";
  int depth = 0;
  if (name.starts_with(family)) std::from_chars(name.data() + family.size(), name.data() + name.size(), depth);
  const std::string plain = detail::text(family, depth);
  if (depth < 8 || depth > deepest || depth % 6 != 2 || (name != plain && name != plain + "-cifar"))
    return std::nullopt;
  return resnet(name, Block::cifar, std::vector(3, depth / 6));
}

ImageModels image_models(const ImageModels& more) {
  ImageModels table = built_in_models();
  for (const ImageModel& row : more) {
    detail::require(!row.name.empty() && row.name != "seq2seq", "the table of models", "the name '", row.name,
                    "' is empty or taken.");
    detail::require(row.make && std::min({row.traits.size, row.traits.classes, row.traits.batch_size}) > 0,
                    "the table of models", row.name, " needs a factory, and a size, classes and a batch size above 0.");
    std::erase_if(table, [&](const ImageModel& other) { return other.name == row.name; });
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
  if (const std::optional<ImageModel> row = cifar_resnet(name)) return *row;
  throw Error("there is no image model '" + name + "'. The choices are " + names +
              ", and resnetN-cifar for any N = 6n + 2 up to 1202.");
}

std::unique_ptr<Layer> image_model(const std::string& name, const ImageModelOptions& options) {
  const ImageModel row = find_image_model(image_models(), name);
  ImageModelOptions complete = options;
  complete.classes = options.classes.value_or(row.traits.classes);
  complete.size = options.size.value_or(row.traits.size);
  return row.make(complete);
}

}  // namespace spool::nn

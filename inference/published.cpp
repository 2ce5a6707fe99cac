#include <spool/inference/published.hpp>

#include <spool/core/io/file.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/limits.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::detail {
namespace {

using Json = nlohmann::json;

/// A list, or an object whose keys are the labels.
std::vector<std::string> class_names(const Json& names) {
  if (names.is_array()) return names;
  std::vector<std::string> classes;
  while (names.contains(std::to_string(classes.size()))) classes.push_back(names[std::to_string(classes.size())]);
  return classes;
}

/// timm resizes to floor(size / crop_pct), and then crops.
data::Preprocessing timm_preprocessing(const Json& config) {
  const Json& size = config.at("input_size");
  const std::string mode = config.value("crop_mode", "center"), filter = config.value("interpolation", "bicubic");
  if (mode == "border" || !filter.starts_with("bi"))
    throw Error("spool does not resize by '" + mode + "' and '" + filter + "'.");
  return {.size = {size.at(1), size.at(2)},
          .crop_fraction = config.value("crop_pct", 0.875),
          .mean = config.at("mean"),
          .deviation = config.at("std"),
          .squash = mode == "squash",
          .bicubic = filter == "bicubic"};
}

/// A size is a number, or has "shortest_edge", or "height" and "width". A number is the shortest edge where there is a
/// crop, and else both sides.
data::Preprocessing transformers_preprocessing(const Json& config) {
  const auto extent = [](const Json& size) {
    if (size.is_number()) return Extent(size.get<int64_t>());
    return size.contains("shortest_edge") ? Extent(size["shortest_edge"].get<int64_t>())
                                          : Extent(size.at("height"), size.at("width"));
  };
  const Json& size = config.at("size");
  const int filter = config.value("resample", 2);
  if (filter != 2 && filter != 3) throw Error("spool resizes only by bilinear (2) and bicubic (3) interpolation.");
  data::Preprocessing found{.size = extent(size),
                            .crop_fraction = 1,
                            .squash = !size.contains("shortest_edge"),
                            .bicubic = filter == 3,
                            .floors_margin = true};
  if (config.contains("crop_pct") &&
      config["crop_pct"].is_number()) {  // ConvNeXt's processor, which squashes from 384 up
    found.squash = found.size.height >= 384;
    found.crop_fraction = found.squash ? 1 : config["crop_pct"].get<double>();
  } else if (config.contains("crop_size") && config["do_center_crop"] != false) {
    found.squash = size.contains("height");
    found.crop_fraction =
        static_cast<double>(extent(config["crop_size"]).height) / static_cast<double>(found.size.height);
    found.size = extent(config["crop_size"]);
  }
  const bool normalizes = config.value("do_normalize", true);
  found.mean = normalizes ? config.at("image_mean").get<std::vector<float>>() : std::vector<float>(3, 0);
  found.deviation = normalizes ? config.at("image_std").get<std::vector<float>>() : std::vector<float>(3, 1);
  const auto top =
      static_cast<float>(255 * (config.value("do_rescale", true) ? config.value("rescale_factor", 1 / 255.0) : 1));
  for (std::vector<float>* values : {&found.mean, &found.deviation}) {
    for (float& value : *values) value /= top;
  }
  return found;
}

std::string transformers_resnet(const Json& config) {
  const bool basic = config.value("layer_type", "bottleneck") == "basic";
  int layers = 2;
  for (const int depth : config.value("depths", std::vector{3, 4, 6, 3})) layers += (basic ? 2 : 3) * depth;
  return text("resnet", layers, config.value("downsample_in_bottleneck", false) ? "-v1" : "");
}

}  // namespace

Json json_beside(const std::string& weights, const std::string& name) {
  const std::string path = weights.substr(0, weights.rfind('/') + 1) + name;
  try {
    if (weights.empty() || without_secrets(weights) != weights || !(file_system(path).size(path) > 0))
      return Json::object();
  } catch (const Refused&) {  // a server may refuse what it does not have
    return Json::object();
  }
  const InputFile file(path);
  require_room(path, file.size());
  const std::string text = data::to_utf8(file.read(0, file.size()), "", path, 1);
  require_parsable(path, "it", text);
  Json parsed = Json::parse(text, nullptr, false);
  require(
      parsed.is_object(), path,
      "this is not a JSON object, so what it says of the weights beside it cannot be followed. Mend it or remove it.");
  return parsed;
}

ImageConfig read_image_config(const std::string& weights) {
  const Json whole = json_beside(weights, "config.json");
  Json config = whole, processor = json_beside(weights, "preprocessor_config.json");
  try {
    ImageConfig found{.model = config.value("architecture", ""),
                      .multi_label = config["problem_type"] == "multi_label_classification",
                      .regression = config["problem_type"] == "regression",
                      .whole = whole};
    if (config["model_type"] == "resnet") found.model = transformers_resnet(config);
    found.classes = class_names(config.contains("label_names") ? config["label_names"] : config["id2label"]);
    if (config.contains("pretrained_cfg") || config.contains("input_size")) {
      found.preprocessing = timm_preprocessing(config.value("pretrained_cfg", config));
    } else if (!processor.empty()) {
      processor.emplace("do_center_crop", true);
      found.preprocessing = transformers_preprocessing(processor);
    }
    if (found.preprocessing) found.preprocessing->check();
    return found;
  } catch (const std::exception& error) {
    fail(weights, "the config beside it cannot be followed: ", error.what());
  }
}

}  // namespace spool::detail

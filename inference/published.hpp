// Private: the config files that timm and Hugging Face's transformers save beside a model's weights.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/inference/model_file.hpp>

namespace spool::detail {

/// The JSON object in a file of this name beside the weights, or an empty one if there is no such file.
nlohmann::json json_beside(const std::string& weights, const std::string& name);

/// If the config is a T5's or a Marian's, gives the file the names and the description of spool's Transformer.
void adopt_translator(ModelFile& file, const nlohmann::json& config);

/// If the config is a vision transformer's, gives the tensors the names of spool's, and returns its sizes.
std::optional<nn::VisionTransformerOptions> adopt_vit(const nlohmann::json& config, NamedTensors& tensors);

/// Position embeddings (1, 1 + patches, width) for another grid of patches.
Tensor resized_positions(const Tensor& positions, Extent from, Extent to);

/// What the configs say of an image model. What they do not say stays empty.
struct ImageConfig {
  std::string model = {};  // as torchvision names it
  std::vector<std::string> classes = {};
  std::optional<data::Preprocessing> preprocessing = {};
  bool multi_label = false, regression = false;
  nlohmann::json whole = nlohmann::json::object();
};

ImageConfig read_image_config(const std::string& weights);

}  // namespace spool::detail

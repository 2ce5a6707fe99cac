// Private: a weights file's description of its model, and a network's options as a part of it.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/nn/models/transformer.hpp>
#include <spool/nn/models/vit.hpp>

namespace spool::detail {

using Metadata = std::map<std::string, std::string>;

/// Null for another program's file.
nlohmann::json read_description(const std::string& file, const Metadata& metadata);
Metadata metadata_of(const nlohmann::ordered_json& description);

constexpr std::array function_names{"relu", "gelu", "gelu_tanh", "silu"};

/// By spool's name, or by one of Hugging Face's.
inline nn::TransformerLayerOptions::Function function_named(std::string name) {
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") name = "gelu_tanh";
  const auto* found = std::find(function_names.begin(), function_names.end(), name == "swish" ? "silu" : name);
  if (found == function_names.end()) throw Error("spool has no activation '" + printable(name) + "'.");
  return static_cast<nn::TransformerLayerOptions::Function>(found - function_names.begin());
}

/// Calls visit(key, field) for each option that is stored. Dropout is not.
void for_fields(nn::TransformerLayerOptions& layer, const auto& visit) {
  std::string function = function_names.at(static_cast<size_t>(layer.function));
  int64_t head_size = layer.attention.head_size.value_or(0), key_heads = layer.attention.key_heads.value_or(0);
  float scale = layer.attention.scale.value_or(0);
  visit("width", layer.width), visit("heads", layer.heads), visit("inner", layer.inner),
      visit("norm_first", layer.norm_first);
  visit("rms", layer.rms), visit("epsilon", layer.epsilon), visit("function", function), visit("gated", layer.gated);
  visit("layer_scale", layer.layer_scale), visit("bias", layer.attention.bias);
  visit("head_size", head_size), visit("key_heads", key_heads), visit("scale", scale);  // 0 stands for the default
  layer.function = function_named(function);
  if (head_size != 0) layer.attention.head_size = head_size;
  if (key_heads != 0) layer.attention.key_heads = key_heads;
  if (scale != 0) layer.attention.scale = scale;
  if (std::max({layer.width, layer.heads, head_size, key_heads}) > 1'000'000) throw Error("its sizes are impossible.");
}

void for_fields(nn::TransformerOptions& options, const auto& visit) {
  for_fields(options.layer, visit);
  visit("words", options.words), visit("encoder_layers", options.encoder_layers),
      visit("decoder_layers", options.decoder_layers);
  visit("buckets", options.buckets), visit("farthest", options.farthest),
      visit("scales_embeddings", options.scales_embeddings);
  visit("tied", options.tied), visit("scales_output", options.scales_output);
  visit("start", options.special.start), visit("end", options.special.end), visit("padding", options.special.padding);
  if (std::max(options.encoder_layers, options.decoder_layers) > 100) throw Error("its sizes are impossible.");
}

void for_fields(nn::VisionTransformerOptions& options, const auto& visit) {
  visit("patch", options.patch), visit("layers", options.layers), visit("heads", options.heads);
  visit("token_width", options.width), visit("inner", options.inner), visit("epsilon", options.epsilon);
  visit("layer_scale", options.layer_scale), visit("joins_mean", options.joins_mean);
  if (std::min({options.patch, options.layers, options.heads, options.width}) < 1 || options.layers > 100 ||
      std::max({options.patch, options.heads, options.width, options.inner}) > 100'000)
    throw Error("its sizes are impossible.");
}

template <class Options>
void store_fields(Options options, nlohmann::ordered_json& description) {
  for_fields(options, [&](const char* key, const auto& field) { description[key] = field; });
}

template <class Options>
Options stored_fields(const nlohmann::json& description) {
  Options options;
  for_fields(options, [&](const char* key, auto& field) { description.at(key).get_to(field); });
  return options;
}

}  // namespace spool::detail

// Vision transformers under the names of Hugging Face's transformers and of timm.
#include <cmath>
#include <spool/core/math.hpp>
#include <spool/inference/description.hpp>
#include <spool/inference/published.hpp>
#include <spool/inference/tensor_names.hpp>

namespace spool::detail {
namespace {

// clang-format off
const Renamings transformers_vit_names{
    {"vit.", "", "vit."}, {"dinov2.", "", "dinov2."}, {"mask_token", nullptr}, {"pooler.", nullptr}, {"classifier.", "heads.head."},
    {"embeddings.cls_token", "class_token"}, {"embeddings.position_embeddings", "encoder.pos_embedding"},
    {"embeddings.patch_embeddings.projection", "conv_proj"}, {"layernorm.", "encoder.ln.", "layernorm."},
    {"encoder.layer.", "encoder.layers.encoder_layer_"}, {"layernorm_before", "ln_1"}, {"layernorm_after", "ln_2"}, {".norm1.", ".ln_1."}, {".norm2.", ".ln_2."},
    {"attention.attention.query", "self_attention.q"}, {"attention.attention.key", "self_attention.k"}, {"attention.attention.value", "self_attention.v"},
    {"attention.output.dense", "self_attention.out_proj"}, {"intermediate.dense", "mlp.0"}, {"output.dense", "mlp.3"}, {"fc1", "0"}, {"fc2", "3"},
    {"layer_scale1.lambda1", "scale_1"}, {"layer_scale2.lambda1", "scale_2"}};

const Renamings timm_vit_names{
    {"head.", "heads.head.", "head."}, {"cls_token", "class_token"}, {"pos_embed", "encoder.pos_embedding"}, {"patch_embed.proj", "conv_proj"},
    {"norm.", "encoder.ln.", "norm."}, {"blocks.", "encoder.layers.encoder_layer_"}, {".norm1.", ".ln_1."}, {".norm2.", ".ln_2."},
    {"attn.qkv.", "self_attention.in_proj_"}, {"attn.proj", "self_attention.out_proj"}, {"fc1", "0"}, {"fc2", "3"},
    {"ls1.gamma", "scale_1"}, {"ls2.gamma", "scale_2"}};
// clang-format on

/// (to, from): PyTorch's bicubic interpolation along one axis, without antialiasing.
Tensor bicubic_weights(int64_t from, int64_t to) {
  constexpr double a = -0.75;
  std::vector<float> weights(to * from);
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to) - 0.5;
    for (double tap = std::floor(centre) - 1; tap < std::floor(centre) + 3; ++tap) {
      const double x = std::abs(tap - centre),
                   weight = x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
      weights[i * from + std::clamp<int64_t>(std::llround(tap), 0, from - 1)] += static_cast<float>(weight);
    }
  }
  return Tensor::from({to, from}, weights);
}

}  // namespace

// The tensors tell all sizes but the number of heads.
std::optional<nn::VisionTransformerOptions> adopt_vit(const nlohmann::json& config, NamedTensors& tensors) {
  const std::string family = config.value("model_type", ""), architecture = config.value("architecture", "");
  const bool timm = architecture.find("_patch") != std::string::npos &&
                    (architecture.starts_with("vit_") || architecture.starts_with("deit_"));
  if (!timm && family != "vit" && family != "dinov2") return std::nullopt;
  rename_tensors(tensors, timm ? timm_vit_names : transformers_vit_names);
  const auto layer = [](int64_t number, const char* part) {
    return text("encoder.layers.encoder_layer_", number, ".", part);
  };
  if (!tensors.contains("conv_proj.weight") || !tensors.contains("encoder.pos_embedding") ||
      !tensors.contains(layer(0, "mlp.0.weight")) || config.value("hidden_act", "gelu") != "gelu" ||
      config.value("global_pool", "token") != "token")
    throw Error("it is another kind of vision transformer than ViT and DINOv2. Export it as ONNX.");

  const Shape patches = tensors.at("conv_proj.weight").shape();
  nn::VisionTransformerOptions options{.patch = patches[-1],
                                       .layers = 0,
                                       .heads = config.value("num_attention_heads", 12),
                                       .width = patches[0],
                                       .inner = tensors.at(layer(0, "mlp.0.weight")).shape()[0],
                                       .epsilon = config.value("layer_norm_eps", family == "vit" ? 1e-12F : 1e-6F),
                                       .layer_scale = tensors.contains(layer(0, "scale_1")),
                                       .joins_mean = family == "dinov2"};
  while (tensors.contains(layer(options.layers, "mlp.0.weight"))) ++options.layers;
  if (timm) options.heads = std::min<int64_t>(options.width / 64, 16);
  for_fields(options, [](const char* /*key*/, auto /*field*/) {});  // checks the sizes
  options.size = options.patch * std::llround(std::sqrt(tensors.at("encoder.pos_embedding").shape()[1] - 1));
  return options;
}

Tensor resized_positions(const Tensor& positions, Extent from, Extent to) {
  if (from.height == to.height && from.width == to.width) return positions;
  require(positions.rank() == 3 && positions.shape()[1] == 1 + from.height * from.width, "the position embeddings",
          positions.shape(), " are no class token and a grid of ", from, ".");
  const DeviceScope here(positions.device());
  const PrecisionScope exact(Precision::fp32);
  const Tensor all = positions.to(DType::float32);
  const Tensor rows =
      matmul(bicubic_weights(from.height, to.height), slice(all, 1, 1, all.shape()[1]).reshape({from.height, -1}));
  const Tensor grid = matmul(bicubic_weights(from.width, to.width), rows.reshape({to.height, from.width, -1}));
  return concatenate({slice(all, 1, 0, 1), grid.reshape({1, to.height * to.width, -1})}, 1);
}

}  // namespace spool::detail

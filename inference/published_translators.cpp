// Hugging Face's folders of T5 and Marian, as a Transformer with its vocabularies.
#include <cstring>
#include <spool/core/io/file_system.hpp>
#include <spool/inference/description.hpp>
#include <spool/inference/published.hpp>
#include <spool/inference/tensor_names.hpp>

namespace spool::detail {
namespace {

// clang-format off
const Renamings t5_names{
    {"shared.", "embedding."}, {"encoder.embed_tokens.", "embedding."}, {"decoder.embed_tokens.", "embedding."}, {"lm_head.", "output."},
    {"block.0.layer.0.SelfAttention.relative_attention_bias", "distances"}, {"relative_attention_bias", nullptr},
    {"block.", "layers."}, {"final_layer_norm", "norm"},
    {"layer.0.layer_norm", "ln_1"}, {"layer.1.layer_norm", "ln_cross", "decoder."}, {"layer.1.layer_norm", "ln_2"}, {"layer.2.layer_norm", "ln_2"},
    {"layer.0.SelfAttention", "self_attention"}, {"layer.1.EncDecAttention", "cross_attention"}, {".o.", ".out_proj."},
    {"layer.1.DenseReluDense", "mlp"}, {"layer.2.DenseReluDense", "mlp"}, {".wi.", ".0."}, {".wi_0.", ".0."}, {".wi_1.", ".gate."}, {".wo.", ".3."}};

const Renamings marian_names{
    {"model.", ""}, {"shared.", "embedding."}, {"encoder.embed_tokens.", "embedding."}, {"decoder.embed_tokens.", "embedding."},
    {"lm_head.", "output."}, {"final_logits_bias", "output.bias"}, {"embed_positions", nullptr},
    {"self_attn_layer_norm", "ln_1"}, {"encoder_attn_layer_norm", "ln_cross"}, {"final_layer_norm", "ln_2"},
    {"self_attn.", "self_attention."}, {"encoder_attn.", "cross_attention."}, {"q_proj", "q"}, {"k_proj", "k"}, {"v_proj", "v"},
    {"fc1", "mlp.0"}, {"fc2", "mlp.3"}};
// clang-format on

nn::TransformerOptions t5_options(const nlohmann::json& config) {
  const std::string kind = config.value("feed_forward_proj", "relu");
  const bool gated = kind.starts_with("gated-"), tied = config.value("tie_word_embeddings", true);
  const int layers = config.value("num_layers", 6);
  return {.words = config.value("vocab_size", 32128),
          .encoder_layers = layers,
          .decoder_layers = config.value("num_decoder_layers", nlohmann::json()).is_number()
                                ? config["num_decoder_layers"].get<int>()
                                : layers,
          .layer = {.width = config.value("d_model", 512),
                    .heads = config.value("num_heads", 8),
                    .inner = config.value("d_ff", 2048),
                    .rms = true,
                    .epsilon = config.value("layer_norm_epsilon", 1e-6F),
                    .function = function_named(kind == "gated-gelu" ? "gelu_new" : kind.substr(gated ? 6 : 0)),
                    .gated = gated,
                    .attention = {.bias = false, .head_size = config.value("d_kv", 64), .scale = 1}},
          .buckets = config.value("relative_attention_num_buckets", 32),
          .farthest = config.value("relative_attention_max_distance", 128),
          .scales_embeddings = false,
          .scales_output = config.value("scale_decoder_outputs", tied),
          .special = {config.value("decoder_start_token_id", 0), config.value("eos_token_id", 1),
                      config.value("pad_token_id", 0)}};
}

nn::TransformerOptions marian_options(const nlohmann::json& config) {
  if (!config.value("share_encoder_decoder_embeddings", true))
    throw Error("spool's Transformer has one vocabulary for both languages, but this has two.");
  if (config.at("encoder_attention_heads") != config.at("decoder_attention_heads"))
    throw Error("its encoder and its decoder have different numbers of heads.");
  return {.words = config.at("vocab_size"),
          .encoder_layers = config.at("encoder_layers"),
          .decoder_layers = config.at("decoder_layers"),
          .layer = {.width = config.at("d_model"),
                    .heads = config.at("encoder_attention_heads"),
                    .inner = config.at("encoder_ffn_dim"),
                    .norm_first = false,
                    .function = function_named(config.value("activation_function", "gelu"))},
          .scales_embeddings = config.value("scale_embedding", false),
          .special = {config.at("decoder_start_token_id"), config.value("eos_token_id", 0), config.at("pad_token_id")}};
}

/// `pieces` are by their ids, where those are not the model's own.
data::Vocabulary vocabulary_beside(const std::string& weights, const char* name,
                                   const std::vector<std::string>& pieces = {}) {
  const std::string path = weights.substr(0, weights.rfind('/') + 1) + name;
  const std::optional<int64_t> size = file_system(path).size(path);
  if (!(size > 0))
    throw Error(text("its tokeniser, ", name,
                     ", must be in the same folder. Copy it from the model that this one was trained from."));
  return data::Vocabulary::from_sentencepiece(file_system(path).read(path, 0, *size), pieces);
}

std::vector<std::string> marian_pieces(const std::string& weights) {
  const nlohmann::json ids = json_beside(weights, "vocab.json");
  if (ids.empty()) throw Error("its vocab.json must be in the same folder.");
  std::vector<std::string> pieces(ids.size());
  for (const auto& entry : ids.items()) pieces.at(entry.value().get<size_t>()) = entry.key();
  return pieces;
}

bool same_values(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() && std::memcmp(a.data<void>(), b.data<void>(), a.bytes()) == 0;
}

}  // namespace

void adopt_translator(ModelFile& file, const nlohmann::json& config) {
  const nlohmann::json family = config.value("model_type", nlohmann::json());
  if (family != "t5" && family != "marian") return;
  try {
    const bool t5 = family == "t5";
    nn::TransformerOptions options = t5 ? t5_options(config) : marian_options(config);
    const std::vector<std::string> pieces = t5 ? std::vector<std::string>() : marian_pieces(file.path);
    const data::Vocabulary source = vocabulary_beside(file.path, t5 ? "spiece.model" : "source.spm", pieces);

    NamedTensors& tensors = file.tensors;
    rename_tensors(tensors, t5 ? t5_names : marian_names);
    if (tensors.contains("output.bias")) tensors["output.bias"] = tensors["output.bias"].reshape({-1});
    if (!tensors.contains("embedding.weight") && tensors.contains("output.weight"))
      tensors["embedding.weight"] = tensors["output.weight"];
    options.tied =
        !tensors.contains("output.weight") || same_values(tensors["output.weight"], tensors["embedding.weight"]);
    if (options.tied) tensors.erase("output.weight");
    file.metadata = model_metadata(TranslatorInfo{
        {}, source, t5 ? source : vocabulary_beside(file.path, "target.spm", pieces), "transformer", options});
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::exception& error) {
    fail(file.path, "the config beside it describes a ", family.get<std::string>(),
         " that cannot be used: ", error.what());
  }
}

}  // namespace spool::detail

// A Transformer for translation (Vaswani et al., 2017). Its options also give T5 and Marian.
#pragma once

#include <spool/nn/models/encoder_decoder.hpp>
#include <spool/nn/recurrent.hpp>
#include <spool/nn/transformer_layer.hpp>

namespace spool::nn {

/// By default, the sizes of Transformer-tiny (Wu et al., 2021).
struct TransformerOptions {
  int64_t words = 8000;  // of one vocabulary for both languages
  int encoder_layers = 4, decoder_layers = 4;
  TransformerLayerOptions layer = {};

  /// With buckets, each stack learns a bias of the scores for that many kinds of distance, up to `farthest`, as T5
  /// does. Without, sines and cosines are added to the embeddings.
  int64_t buckets = 0, farthest = 128;
  bool scales_embeddings = true;  // by the root of the width
  bool tied = true;               // the output layer has the embeddings' weights
  bool scales_output = false;     // its input is divided by the root of the width
  SpecialTokens special = {};
};

/// It computes on the rows of the real tokens alone, so padding costs nothing. The encoder leaves out the start token.
class Transformer : public EncoderDecoder {
 public:
  explicit Transformer(const TransformerOptions& options = {});

  const TransformerOptions& options() const { return options_; }

  Variable operator()(const Tensor& source, const Tensor& target) override;
  Variable loss(const Tensor& source, const Tensor& target, float label_smoothing = 0) override;
  Step start(const std::vector<Tokens>& sources, int64_t beam) override;

 private:
  /// Tokens without padding.
  struct Text {
    Tokens tokens = {};
    Sequences sequences = {};
    int64_t first = 0;  // the position of each sequence's first token
  };

  struct Stack : Module {
    Stack(Module& parent, const std::string& name, const TransformerOptions& options, bool decodes);
    std::vector<TransformerLayer*> layers;
    Layer* norm = nullptr;
    Embedding* distances = nullptr;  // (buckets, heads)
  };

  /// Of each sentence of a batch, the tokens but for so many at its front and at its back.
  Text text_of(const Tensor& batch, int64_t front, int64_t back) const;
  Tensor indices(const Tokens& tokens) const;
  Variable embed(const Text& text);
  Variable distance_bias(const Stack& stack, const Text& text) const;
  Variable encode(const Text& source);
  /// The logits (rows, words). With caches, which are two for each layer, the memory is in those.
  Variable decode(const Text& target, const Variable& memory, const Sequences* sequences,
                  AttentionCache* caches = nullptr);

  TransformerOptions options_;
  Embedding embedding_;
  Stack encoder_, decoder_;
  struct Output : Module {
    Output(Module& parent, const TransformerOptions& options, const Parameter& embeddings);
    const Parameter weight, bias;
  } output_;
};

}  // namespace spool::nn

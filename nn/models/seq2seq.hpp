// A translator: a recurrent encoder and decoder with dot-product attention (Luong et al., 2015), without input feeding.
#pragma once

#include <spool/nn/dense.hpp>
#include <spool/nn/models/encoder_decoder.hpp>
#include <spool/nn/recurrent.hpp>

namespace spool::nn {

struct Seq2seqOptions {
  enum class Cell { lstm, gru };
  int64_t source_words = 8000, target_words = 8000, embedding = 256, hidden = 512;
  int layers = 1;  // on each side
  Cell cell = Cell::lstm;
  bool bidirectional = false;  // the encoder; each direction then has half of the hidden units
  float dropout = 0;           // after the embeddings, between layers, and before the output layer
};

class Seq2seq : public EncoderDecoder {
 public:
  explicit Seq2seq(const Seq2seqOptions& options = {}) : options_(options) {
    detail::require(!options.bidirectional || options.hidden % 2 == 0, "Seq2seq",
                    "a bidirectional encoder needs an even hidden size, not ", options.hidden, ".");
    detail::require(std::min(options.source_words, options.target_words) >= token::reserved, "Seq2seq",
                    "each vocabulary needs at least the ", token::reserved, " reserved tokens.");
    growth_ = 2;
  }
  Seq2seq(Module& parent, const std::string& name, const Seq2seqOptions& options = {}) : Seq2seq(options) {
    attach(parent, name);
  }

  const Seq2seqOptions& options() const { return options_; }

  Variable loss(const Tensor& source, const Tensor& target, float label_smoothing = 0) override;
  Step start(const std::vector<Tokens>& sources, int64_t beam) override;

 private:
  struct Encoding {
    Variable memory;  // (N, S, hidden)
    Tensor mask;      // (N, 1, S)
    std::vector<RecurrentState> states;
  };

  Device device() const { return output_.weight.value().device(); }

  /// The target's next token for each of these rows of (N, T - 1).
  Tensor labels_at(const Tensor& target, std::vector<int64_t> rows) const;

  /// Some entries of (N, A, B) along its first axis.
  static Tensor select(const Tensor& x, const Tensor& indices);

  Recurrent& recurrent(const std::string& name, bool bidirectional);

  Encoding encode(const Tensor& source);

  /// (N, Q, hidden) -> (N, Q, 2 * hidden): what each query finds in the memory, and the query.
  static Variable attend(const Variable& queries, const Variable& memory, const Tensor& mask);

  Variable logits(const Variable& joined);

  Seq2seqOptions options_;
  Embedding source_{*this, "source", options_.source_words, options_.embedding};
  Embedding target_{*this, "target", options_.target_words, options_.embedding};
  Recurrent& encoder_ = recurrent("encoder", options_.bidirectional);
  Recurrent& decoder_ = recurrent("decoder", false);
  Dense combine_{*this, "combine", 2 * options_.hidden, options_.hidden};
  Dense output_{*this, "output", options_.hidden, options_.target_words};
  Dropout drop_{*this, "dropout", options_.dropout};
};

}  // namespace spool::nn

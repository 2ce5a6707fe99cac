// Translator: a trained translation model with its vocabularies, for use in another program.
#pragma once

#include <spool/inference/model_file.hpp>

namespace spool {

struct TranslateOptions {
  int64_t beam = 1;  // the width of the search; 1 is greedy
  int64_t batch_size = 64;
};

struct TranslatorOptions {
  nn::TextModels models = {};  // beside the built-in ones, for a file that holds a network of your own
  Device device = Device::cpu();
  Precision precision = Precision::fp32;
  std::optional<std::string> prefix = {};  // in place of the file's
};

struct Translation {
  std::string text;
  float score;  // the mean log-probability of its tokens
};

/// It gives the lines of `spool translate`. Several threads may use one at once, and copies share the weights.
class Translator {
 public:
  /// From a file that `spool train` or `save_model` wrote, or from its bytes, which need not outlive the call; or from
  /// Hugging Face's folder of a T5 or a Marian.
  explicit Translator(const std::string& path, const TranslatorOptions& options = {});
  Translator(const void* bytes, size_t size, const TranslatorOptions& options = {});
  /// From a network as it is, on its own device. This puts it in evaluation mode.
  Translator(std::shared_ptr<nn::EncoderDecoder> network, TranslatorInfo info, Precision precision = Precision::fp32);
  Translator(std::shared_ptr<nn::EncoderDecoder> network, const data::Vocabulary& source,
             const data::Vocabulary& target);
  // A move copies, and so leaves no empty one behind.
  Translator(const Translator&) = default;
  Translator& operator=(const Translator&) = default;

  /// Sentences are UTF-8, as people write them. One of over 1,000 tokens is translated in pieces.
  std::string translate(const std::string& sentence, TranslateOptions options = {}) const;
  /// They go in batches of similar length, and after_batch(size) is called for each.
  std::vector<std::string> translate_all(const std::vector<std::string>& sentences, TranslateOptions options = {},
                                         const std::function<void(int64_t)>& after_batch = {}) const;
  /// As many translations of each sentence as the beam is wide, best first, with their scores.
  std::vector<std::vector<Translation>> alternatives(const std::vector<std::string>& sentences,
                                                     TranslateOptions options = {},
                                                     const std::function<void(int64_t)>& after_batch = {}) const;
  /// The best ones, for sentences of up to 1,000 tokens that the source vocabulary has encoded.
  std::vector<std::string> translate_tokens(const std::vector<Tokens>& sentences, TranslateOptions options = {},
                                            const std::function<void(int64_t)>& after_batch = {}) const;

  static constexpr int64_t most_tokens = 1000;

 private:
  Translator(ModelFile file, const TranslatorOptions& options);
  std::vector<std::vector<Translation>> search(const std::vector<Tokens>& sentences, TranslateOptions options,
                                               const std::function<void(int64_t)>& after_batch) const;

  TranslatorInfo info_;
  std::shared_ptr<nn::EncoderDecoder> network_;
  Precision precision_;
};

namespace detail {
/// Frees the floats of a Transformer's dense layers, so that it can only infer in int8. Other networks stay as they
/// are.
void keep_only_int8(const nn::Module& network);
}  // namespace detail
}  // namespace spool

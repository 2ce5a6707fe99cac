// Translator: a trained seq2seq model with its vocabularies, for use in another program.
#pragma once

#include <spool/inference/model_file.hpp>

namespace spool {

struct TranslateOptions {
  int64_t beam = 1;  // the width of the search; 1 is greedy
  int64_t batch_size = 64;
};

/// From a file, it computes on the CPU. It gives the lines of `spool translate`. Several threads may use one at once,
/// and copies share the weights.
class Translator {
 public:
  /// From a file that `spool train` or `save_model` wrote, or from its bytes, which need not outlive the call.
  explicit Translator(const std::string& path);
  Translator(const void* bytes, size_t size);
  /// From a network as it is, on its own device. This puts it in evaluation mode.
  Translator(std::shared_ptr<nn::Seq2seq> network, const data::Vocabulary& source, const data::Vocabulary& target);
  // A move copies, and so leaves no empty one behind.
  Translator(const Translator&) = default;
  Translator& operator=(const Translator&) = default;

  /// Sentences are UTF-8, as people write them. One of over 1,000 tokens is translated in pieces.
  std::string translate(const std::string& sentence, TranslateOptions options = {}) const;
  /// They go in batches of similar length, and after_batch(size) is called for each.
  std::vector<std::string> translate_all(const std::vector<std::string>& sentences, TranslateOptions options = {},
                                         const std::function<void(int64_t)>& after_batch = {}) const;
  /// The same for sentences of up to 1,000 tokens that the source vocabulary has encoded.
  std::vector<std::string> translate_tokens(const std::vector<Tokens>& sentences, TranslateOptions options = {},
                                            const std::function<void(int64_t)>& after_batch = {}) const;

  static constexpr int64_t most_tokens = 1000;

 private:
  explicit Translator(const ModelFile& file);

  TranslatorInfo info_;
  std::shared_ptr<nn::Seq2seq> network_;
};

}  // namespace spool

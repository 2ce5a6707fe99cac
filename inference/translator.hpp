// Translator: a trained seq2seq model with its vocabularies, for use in another program.
#pragma once

#include <spool/inference/model_file.hpp>

namespace spool {

struct TranslateOptions {
  int64_t beam = 1;  // the width of the search; 1 is greedy
  int64_t batch_size = 64;
};

/// It computes on the CPU, and gives the lines of `spool translate`. Several threads may use one at once, and copies
/// share the weights.
class Translator {
 public:
  /// From a file that `spool train` or `save_model` wrote, or from its bytes, which need not outlive the call.
  explicit Translator(const std::string& path);
  Translator(const void* bytes, size_t size);
  // A move copies, and so leaves no empty one behind.
  Translator(const Translator&) = default;
  Translator& operator=(const Translator&) = default;

  /// Sentences are UTF-8, as people write them. Only the first 1,000 tokens of each are read.
  std::string translate(const std::string& sentence, TranslateOptions options = {}) const;
  std::vector<std::string> translate_all(const std::vector<std::string>& sentences,
                                         TranslateOptions options = {}) const;

 private:
  Translator(const std::string& name, const TensorFile& file);

  detail::TranslatorInfo info_;
  std::shared_ptr<nn::Module> network_;
};

namespace detail {

inline constexpr int64_t most_translated_tokens = 1000;

/// Cuts a sentence to `most` tokens between its <start> and its <end>. Returns whether it had more.
bool shorten(Tokens& tokens, int64_t most = most_translated_tokens);

/// A line for each sentence, in batches of similar length. after_batch(size) is called for each.
std::vector<std::string> translate_tokens(nn::Seq2seq& network, const std::vector<Tokens>& sentences,
                                          const data::Vocabulary& target, TranslateOptions options,
                                          const std::function<void(int64_t)>& after_batch);

}  // namespace detail
}  // namespace spool

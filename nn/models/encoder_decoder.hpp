// EncoderDecoder: a network that writes one sequence of tokens for another. Any such network gets the same search.
#pragma once

#include <spool/core/tokens.hpp>
#include <spool/nn/module.hpp>

namespace spool::nn {

struct Hypothesis {
  Tokens tokens;  // without the start and the end
  float score;    // the mean log-probability of those and the end
};

/// Sentences run from a start token to an end token. Batches of them are int64 (N, T), filled up with zeros, which is
/// token::padding. They are best left on the CPU: the host reads their lengths, and would have to wait for a GPU.
///
/// A network of your own needs only `operator()`. It may also replace `loss` and `start`, to be faster.
class EncoderDecoder : public Module {
 public:
  using Module::Module;

  /// (N, S) and (N, T), on the network's device -> (N, T, words): after each of the target's tokens, the next one's
  /// logits. They must not depend on later tokens, or on the source's padding.
  virtual Variable operator()(const Tensor& source, const Tensor& target);

  /// The mean cross-entropy of the target's tokens after the start, each given the true ones before it.
  virtual Variable loss(const Tensor& source, const Tensor& target, float label_smoothing = 0);

  /// Takes each hypothesis's latest token, and gives the logits (hypotheses, words) of its next. Hypothesis i continues
  /// hypothesis parents[i] of the step before or, in the first step, begins that sentence.
  using Step = std::function<Tensor(const Tokens& latest, const std::vector<int64_t>& parents)>;
  /// Reads the sources. Each sentence has one hypothesis in the first step, and then `beam` neighbouring ones, until it
  /// leaves the batch. By default, each step computes all earlier positions again.
  virtual Step start(const std::vector<Tokens>& sources, int64_t beam);

  /// Up to `beam` translations of each sentence, best first. A beam of 1 is greedy. Call `eval()` first. A sentence's
  /// result does not depend on the others.
  std::vector<std::vector<Hypothesis>> search(const std::vector<Tokens>& sentences, int64_t beam = 1);
  /// The tokens of the best ones.
  std::vector<Tokens> translate(const std::vector<Tokens>& sentences, int64_t beam = 1);

  /// Of each sentence of a batch, with its start and its end. On `meta`, tokens have no values, and each counts as
  /// full.
  static std::vector<int64_t> lengths_of(const Tensor& batch, int64_t end = token::end);

 protected:
  static Tensor padded(const std::vector<Tokens>& sentences);
  Device device() const { return parameters().at(0).value().device(); }

  SpecialTokens special_;
  int64_t growth_ = 3;  // a translation has at most so many tokens for each of its source's, plus 6
};

/// A kind of translator, for the program and for Translator. The factory gets the sizes of the two vocabularies.
struct TextModel {
  std::string name;
  std::function<std::unique_ptr<EncoderDecoder>(int64_t source_words, int64_t target_words)> make;
};
using TextModels = std::vector<TextModel>;

template <std::derived_from<EncoderDecoder> Network>
TextModel text_model_of(std::string name) {
  return {std::move(name), [](int64_t source_words, int64_t target_words) {
            return std::make_unique<Network>(source_words, target_words);
          }};
}

}  // namespace spool::nn

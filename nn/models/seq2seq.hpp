// A translator: a recurrent encoder and decoder with dot-product attention (Luong et al., 2015), without input feeding.
#pragma once

#include <spool/nn/dense.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/beam_search.hpp>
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

/// Sentences run from token::start to token::end. Batches of them are int64 (N, T), filled up with token::padding.
/// They are best left on the CPU: the host reads their lengths, and would have to wait for a GPU.
class Seq2seq : public Module {
 public:
  explicit Seq2seq(const Seq2seqOptions& options = {}) : options_(options) {
    detail::require(!options.bidirectional || options.hidden % 2 == 0, "Seq2seq",
                    "a bidirectional encoder needs an even hidden size, not ", options.hidden, ".");
    detail::require(std::min(options.source_words, options.target_words) >= token::reserved, "Seq2seq",
                    "each vocabulary needs at least the ", token::reserved, " reserved tokens.");
  }
  Seq2seq(Module& parent, const std::string& name, const Seq2seqOptions& options = {}) : Seq2seq(options) {
    attach(parent, name);
  }

  /// The mean cross-entropy of the target's tokens after <start>, each given the true ones before it.
  Variable loss(const Tensor& source, const Tensor& target, float label_smoothing = 0) {
    detail::require(
        source.rank() == 2 && target.rank() == 2 && source.shape()[0] == target.shape()[0] && target.shape()[1] > 1,
        "Seq2seq", "the source ", source.shape(), " and the target ", target.shape(),
        " must be (N, S) and (N, T), with <start> and <end>.");
    const int64_t steps = target.shape()[1] - 1;
    std::vector<int64_t> lengths = lengths_of(target);
    std::vector<int64_t> real;  // the rows of (N, steps) that are not padding; only they reach the output layers
    for (size_t i = 0; i < lengths.size(); ++i) {
      for (int64_t t = --lengths[i]; t > 0; --t) real.push_back(static_cast<int64_t>(i) * steps + lengths[i] - t);
    }
    const Tensor rows = Tensor::from({std::ssize(real)}, real).to(device());

    const Encoding encoding = encode(source);
    const Variable queries =
        decoder_(drop_(target_(slice(target, 1, 0, steps).to(device()))), lengths, encoding.states).output;
    const Variable joined = attend(queries, encoding.memory, encoding.mask);
    return cross_entropy(logits(embedding(reshape(joined, {-1, 2 * options_.hidden}), rows)), labels_at(target, real),
                         {.label_smoothing = label_smoothing});
  }

  /// The translation of each sentence, without <start> and <end>, of at most twice its source's tokens plus 10. A beam
  /// of 1 is greedy. Call `eval()` first. A sentence's result does not depend on the others.
  std::vector<Tokens> translate(const std::vector<Tokens>& sentences, int64_t beam = 1) {
    detail::require(beam > 0, "translate", "the beam must be at least 1, not ", beam, ".");
    if (sentences.empty()) return {};
    const NoRecord no_record;

    const auto indices = [&](const std::vector<int64_t>& values) {
      return Tensor::from({std::ssize(values)}, values).to(device());
    };
    Encoding encoding = encode(padded(sentences));
    std::vector<detail::Beam> beams;
    std::vector<int64_t> active;  // the sentences that are still being searched; each has `beam` rows of state
    std::vector<int64_t> rows;    // where each row's state comes from
    for (const Tokens& sentence : sentences) {
      rows.insert(rows.end(), beam, active.emplace_back(std::ssize(active)));
      beams.emplace_back(beam, 2 * std::ssize(sentence) + 6);
    }
    while (!active.empty()) {
      for (RecurrentState& state : encoding.states) {
        state = {embedding(state.hidden, indices(rows)),
                 state.cell.defined() ? embedding(state.cell, indices(rows)) : Variable()};
      }
      Tokens latest;
      for (const int64_t sentence : active) {
        for (const auto& hypothesis : beams[sentence].open()) latest.push_back(hypothesis.tokens.back());
      }
      const Tensor scores = next_scores(indices(latest).reshape({-1, beam}), encoding);

      rows.clear();
      std::vector<int64_t> going_on;  // positions in `active`
      for (int64_t i = 0; i < std::ssize(active); ++i) {
        detail::Beam& search = beams[active[i]];
        search.advance(scores.data() + i * beam * options_.target_words, options_.target_words);
        if (search.done()) continue;
        for (const auto& hypothesis : search.open()) rows.push_back(i * beam + hypothesis.parent);
        active[going_on.size()] = active[i];
        going_on.push_back(i);
      }
      if (going_on.size() == active.size()) continue;
      active.resize(going_on.size());
      encoding.memory = select(encoding.memory.value(), indices(going_on));
      encoding.mask = select(encoding.mask, indices(going_on));
    }
    std::vector<Tokens> results(beams.size());
    std::transform(beams.begin(), beams.end(), results.begin(),
                   [](const detail::Beam& search) { return search.best(); });
    return results;
  }

 private:
  struct Encoding {
    Variable memory;  // (N, S, hidden)
    Tensor mask;      // (N, 1, S)
    std::vector<RecurrentState> states;
  };

  Device device() const { return output_.weight.value().device(); }

  /// On the meta device, tokens have no values, and every sentence counts as full.
  static std::vector<int64_t> lengths_of(const Tensor& batch) {
    std::vector<int64_t> lengths(batch.shape()[0], batch.shape()[1]);
    if (batch.device() == Device::meta()) return lengths;
    const Tokens tokens = batch.to_vector<int64_t>();
    for (size_t i = 0; i < lengths.size(); ++i) {
      const auto first = tokens.begin() + static_cast<int64_t>(i) * batch.shape()[1];
      lengths[i] = std::find(first, first + lengths[i], token::padding) - first;
      detail::require(lengths[i] > 0, "Seq2seq", "sentence ", i, " has no tokens, not even <start>.");
    }
    return lengths;
  }

  /// The target's next token for each of these rows of (N, T - 1).
  Tensor labels_at(const Tensor& target, std::vector<int64_t> rows) const {
    if (target.device() != Device::meta()) {
      const Tokens next = slice(target, 1, 1, target.shape()[1]).to_vector<int64_t>();
      for (int64_t& row : rows) row = next[row];
    }
    return Tensor::from({std::ssize(rows)}, rows).to(device());
  }

  static Tensor padded(const std::vector<Tokens>& sentences) {
    size_t longest = 1;
    for (const Tokens& sentence : sentences) longest = std::max(longest, sentence.size());
    Tokens all(sentences.size() * longest, token::padding);
    for (size_t i = 0; i < sentences.size(); ++i)
      std::copy(sentences[i].begin(), sentences[i].end(), &all[i * longest]);
    return Tensor::from({std::ssize(sentences), static_cast<int64_t>(longest)}, all);
  }

  /// Some entries of (N, A, B) along its first axis.
  static Tensor select(const Tensor& x, const Tensor& indices) {
    return detail::take_rows(x.reshape({x.shape()[0], -1}), indices)
        .reshape({indices.size(), x.shape()[1], x.shape()[2]});
  }

  Recurrent& recurrent(const std::string& name, bool bidirectional) {
    const RecurrentOptions options{options_.layers, bidirectional, options_.dropout};
    const int64_t hidden = options_.hidden / (bidirectional ? 2 : 1);
    if (options_.cell == Seq2seqOptions::Cell::gru) return add<Gru>(name, options_.embedding, hidden, options);
    return add<Lstm>(name, options_.embedding, hidden, options);
  }

  Encoding encode(const Tensor& source) {
    const std::vector<int64_t> lengths = lengths_of(source);
    const int64_t steps = source.shape()[1];
    std::vector<float> mask(source.size());
    for (size_t i = 0; i < lengths.size(); ++i) std::fill_n(&mask[i * steps], lengths[i], 1);
    auto [memory, states] = encoder_(drop_(source_(source.to(device()))), lengths);
    for (size_t layer = 0; options_.bidirectional && layer < states.size() / 2; ++layer) {
      const RecurrentState forward = states[2 * layer], backward = states[2 * layer + 1];
      states[layer] = {concatenate({forward.hidden, backward.hidden}, 1),
                       forward.cell.defined() ? concatenate({forward.cell, backward.cell}, 1) : Variable()};
    }
    states.resize(options_.layers);
    return {memory, Tensor::from({source.shape()[0], 1, steps}, mask).to(device()), states};
  }

  /// (N, Q, hidden) -> (N, Q, 2 * hidden): what each query finds in the memory, and the query.
  static Variable attend(const Variable& queries, const Variable& memory, const Tensor& mask) {
    return concatenate({attention(queries, memory, memory, {.mask = mask}), queries}, -1);
  }

  Variable logits(const Variable& joined) { return output_(drop_(tanh(combine_(joined)))); }

  /// One decoder step from the tokens (N, beam), which moves the states -> log-probabilities (N, beam, words) on the
  /// CPU.
  Tensor next_scores(const Tensor& tokens, Encoding& encoding) {
    const RecurrentOutput step = decoder_(target_(tokens.reshape({-1, 1})), {}, encoding.states);
    encoding.states = step.states;
    const Variable queries = reshape(step.output, {tokens.shape()[0], tokens.shape()[1], -1});
    return log_softmax(logits(attend(queries, encoding.memory, encoding.mask)).value()).to(Device::cpu());
  }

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

#include <spool/nn/models/seq2seq.hpp>

#include <spool/nn/loss.hpp>
#include <spool/nn/models/beam_search.hpp>

namespace spool::nn {

Variable Seq2seq::loss(const Tensor& source, const Tensor& target, float label_smoothing) {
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

std::vector<Tokens> Seq2seq::translate(const std::vector<Tokens>& sentences, int64_t beam) {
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
  std::transform(beams.begin(), beams.end(), results.begin(), [](const detail::Beam& search) { return search.best(); });
  return results;
}

std::vector<int64_t> Seq2seq::lengths_of(const Tensor& batch) {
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

Tensor Seq2seq::labels_at(const Tensor& target, std::vector<int64_t> rows) const {
  if (target.device() != Device::meta()) {
    const Tokens next = slice(target, 1, 1, target.shape()[1]).to_vector<int64_t>();
    for (int64_t& row : rows) row = next[row];
  }
  return Tensor::from({std::ssize(rows)}, rows).to(device());
}

Tensor Seq2seq::padded(const std::vector<Tokens>& sentences) {
  size_t longest = 1;
  for (const Tokens& sentence : sentences) longest = std::max(longest, sentence.size());
  Tokens all(sentences.size() * longest, token::padding);
  for (size_t i = 0; i < sentences.size(); ++i) std::copy(sentences[i].begin(), sentences[i].end(), &all[i * longest]);
  return Tensor::from({std::ssize(sentences), static_cast<int64_t>(longest)}, all);
}

Tensor Seq2seq::select(const Tensor& x, const Tensor& indices) {
  return detail::take_rows(x.reshape({x.shape()[0], -1}), indices)
      .reshape({indices.size(), x.shape()[1], x.shape()[2]});
}

Recurrent& Seq2seq::recurrent(const std::string& name, bool bidirectional) {
  const RecurrentOptions options{options_.layers, bidirectional, options_.dropout};
  const int64_t hidden = options_.hidden / (bidirectional ? 2 : 1);
  if (options_.cell == Seq2seqOptions::Cell::gru) return add<Gru>(name, options_.embedding, hidden, options);
  return add<Lstm>(name, options_.embedding, hidden, options);
}

Seq2seq::Encoding Seq2seq::encode(const Tensor& source) {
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

Variable Seq2seq::attend(const Variable& queries, const Variable& memory, const Tensor& mask) {
  // Sentences are short and never wholly masked, so this needs fewer launches than `attention`.
  const Variable weights = softmax(matmul(queries, memory, {.transpose_b = true}) + log(mask));
  return concatenate({matmul(weights, memory), queries}, -1);
}

Variable Seq2seq::logits(const Variable& joined) { return output_(drop_(tanh(combine_(joined)))); }

Tensor Seq2seq::next_scores(const Tensor& tokens, Encoding& encoding) {
  const RecurrentOutput step = decoder_(target_(tokens.reshape({-1, 1})), {}, encoding.states);
  encoding.states = step.states;
  const Variable queries = reshape(step.output, {tokens.shape()[0], tokens.shape()[1], -1});
  return log_softmax(logits(attend(queries, encoding.memory, encoding.mask)).value()).to(Device::cpu());
}

}  // namespace spool::nn

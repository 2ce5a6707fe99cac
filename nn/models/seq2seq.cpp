#include <spool/nn/models/seq2seq.hpp>

#include <spool/nn/loss.hpp>
#include <utility>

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

EncoderDecoder::Step Seq2seq::start(const std::vector<Tokens>& sources, int64_t beam) {
  return [this, beam, width = int64_t{1}, encoding = encode(padded(sources))](
             const Tokens& latest, const std::vector<int64_t>& parents) mutable {
    const auto indices = [&](const std::vector<int64_t>& values) {
      return Tensor::from({std::ssize(values)}, values).to(device());
    };
    const int64_t each = std::exchange(width, beam), sentences = std::ssize(latest) / each,
                  before = encoding.mask.shape()[0];
    if (sentences < before) {
      const int64_t rows_each = encoding.states[0].hidden.shape()[0] / before;
      std::vector<int64_t> going_on(sentences);
      for (int64_t i = 0; i < sentences; ++i) going_on[i] = parents[i * each] / rows_each;
      encoding.memory = select(encoding.memory.value(), indices(going_on));
      encoding.mask = select(encoding.mask, indices(going_on));
    }
    for (RecurrentState& state : encoding.states)
      state = {embedding(state.hidden, indices(parents)),
               state.cell.defined() ? embedding(state.cell, indices(parents)) : Variable()};

    const RecurrentOutput step = decoder_(target_(indices(latest).reshape({-1, 1})), {}, encoding.states);
    encoding.states = step.states;
    return logits(attend(reshape(step.output, {sentences, each, -1}), encoding.memory, encoding.mask))
        .value()
        .reshape({sentences * each, -1});
  };
}

Tensor Seq2seq::labels_at(const Tensor& target, std::vector<int64_t> rows) const {
  if (target.device() != Device::meta()) {
    const Tokens next = slice(target, 1, 1, target.shape()[1]).to_vector<int64_t>();
    for (int64_t& row : rows) row = next[row];
  }
  return Tensor::from({std::ssize(rows)}, rows).to(device());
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

}  // namespace spool::nn

#include <spool/nn/models/encoder_decoder.hpp>

#include <spool/nn/loss.hpp>
#include <utility>

namespace spool::nn {

Variable EncoderDecoder::operator()(const Tensor& /*source*/, const Tensor& /*target*/) {
  throw Error("this EncoderDecoder has no operator()(source, target). Override that, or both `loss` and `start`.");
}

Variable EncoderDecoder::loss(const Tensor& source, const Tensor& target, float label_smoothing) {
  const Tensor all = target.to(device());
  return cross_entropy((*this)(source.to(all.device()), slice(all, 1, 0, -1)), slice(all, 1, 1, all.shape()[1]),
                       {.label_smoothing = label_smoothing, .ignore_index = token::padding});
}

EncoderDecoder::Step EncoderDecoder::start(const std::vector<Tokens>& sources, int64_t /*beam*/) {
  return [this, read = sources, written = std::vector<Tokens>(sources.size())](
             const Tokens& latest, const std::vector<int64_t>& parents) mutable {
    const std::vector<Tokens> read_before = std::exchange(read, {}), written_before = std::exchange(written, {});
    for (size_t i = 0; i < parents.size(); ++i) {
      read.push_back(read_before[parents[i]]);
      written.emplace_back(written_before[parents[i]]).push_back(latest[i]);
    }
    const Tensor logits = (*this)(padded(read).to(device()), padded(written).to(device())).value();
    return slice(logits, 1, -1, logits.shape()[1]).reshape({std::ssize(latest), -1});
  };
}

std::vector<Tokens> EncoderDecoder::translate(const std::vector<Tokens>& sentences, int64_t beam) {
  std::vector<Tokens> best;
  for (const std::vector<Hypothesis>& found : search(sentences, beam))
    best.push_back(found.empty() ? Tokens() : found[0].tokens);
  return best;
}

std::vector<int64_t> EncoderDecoder::lengths_of(const Tensor& batch, int64_t end) {
  detail::require(batch.rank() == 2 && batch.shape()[1] > 0, "EncoderDecoder", "a batch of sentences is (N, T), not ",
                  batch.shape(), ".");
  std::vector<int64_t> lengths(batch.shape()[0], batch.shape()[1]);
  if (batch.device() == Device::meta()) return lengths;
  const Tokens tokens = batch.to_vector<int64_t>();
  for (size_t i = 0; i < lengths.size(); ++i) {
    const int64_t* own = &tokens[i * batch.shape()[1]];
    while (lengths[i] > 1 && own[lengths[i] - 1] == token::padding) --lengths[i];
    if (end == token::padding && lengths[i] < batch.shape()[1]) ++lengths[i];  // as in Marian's vocabularies
  }
  return lengths;
}

Tensor EncoderDecoder::padded(const std::vector<Tokens>& sentences) {
  size_t longest = 1;
  for (const Tokens& sentence : sentences) longest = std::max(longest, sentence.size());
  Tokens all(sentences.size() * longest, token::padding);
  for (size_t i = 0; i < sentences.size(); ++i) std::copy(sentences[i].begin(), sentences[i].end(), &all[i * longest]);
  return Tensor::from({std::ssize(sentences), static_cast<int64_t>(longest)}, all);
}

}  // namespace spool::nn

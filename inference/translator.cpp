#include <spool/inference/translator.hpp>

#include <cmath>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool {
namespace {

/// Adds the text's tokens. A text of over `most` is halved near its middle, at a sentence's end or else at a space,
/// until each piece is about as long as the sentences that models are trained on.
void add_pieces(const TranslatorInfo& info, const std::string& text, int64_t most, std::vector<Tokens>& pieces) {
  constexpr int64_t usual_tokens = 100;
  if (Tokens tokens = info.encode_source(text); std::ssize(tokens) <= most + 2 || text.size() < 16)
    return pieces.push_back(std::move(tokens));
  size_t cut = std::string::npos;
  for (const std::string_view end : {". ", "。", "? ", "! ", ", ", " "}) {
    const size_t found = text.rfind(end, text.size() * 3 / 4);
    if (cut == std::string::npos && found != std::string::npos && found > text.size() / 4) cut = found + end.size();
  }
  if (cut == std::string::npos) cut = text.size() / 2;
  while ((text[cut] & 0xc0) == 0x80) ++cut;  // within a character
  for (const std::string& half : {text.substr(0, cut), text.substr(cut)})
    add_pieces(info, std::string(data::trimmed(half)), usual_tokens, pieces);
}

std::vector<std::string> best_of(const std::vector<std::vector<Translation>>& results) {
  std::vector<std::string> lines;
  lines.reserve(results.size());
  for (const std::vector<Translation>& own : results) lines.push_back(own[0].text);
  return lines;
}

}  // namespace

void detail::keep_only_int8(const nn::Module& network) {
  if (typeid(network) != typeid(nn::Transformer)) return;
  for (const auto& [name, weights] : network.state()) {
    if (weights.rank() == 2 && name.find(".layers.") != std::string::npos) keep_only_int8(weights);
  }
}

Translator::Translator(const std::string& path, const TranslatorOptions& options)
    : Translator(ModelFile(path), options) {}
Translator::Translator(const void* bytes, size_t size, const TranslatorOptions& options)
    : Translator(ModelFile(bytes, size), options) {}

Translator::Translator(ModelFile file, const TranslatorOptions& options)
    : info_(file.translator_info()), precision_(options.precision) {
  info_.prefix = options.prefix.value_or(info_.prefix);
  const auto make = [&] { return info_.make_network(options.models); };
  network_ = std::static_pointer_cast<nn::EncoderDecoder>(
      detail::restore_network(file.path, std::move(file.tensors), options.device, info_.is_built_in(), make));
  // Other products read the weights in place.
  if (info_.model == "seq2seq" || precision_ == Precision::int8) network_->pack_weights();
  if (precision_ == Precision::int8) detail::keep_only_int8(*network_);
}

Translator::Translator(std::shared_ptr<nn::EncoderDecoder> network, TranslatorInfo info, Precision precision)
    : info_(std::move(info)), network_(std::move(network)), precision_(precision) {
  const auto* recurrent = dynamic_cast<const nn::Seq2seq*>(network_.get());
  detail::require(network_ && (recurrent == nullptr || (recurrent->options().source_words == info_.source.size() &&
                                                        recurrent->options().target_words == info_.target.size())),
                  "Translator", "it needs a network for vocabularies of ", info_.source.size(), " and ",
                  info_.target.size(), " words.");
  network_->eval();
}

Translator::Translator(std::shared_ptr<nn::EncoderDecoder> network, const data::Vocabulary& source,
                       const data::Vocabulary& target)
    : Translator(std::move(network), {{}, source, target}, current_precision()) {}

std::vector<std::vector<Translation>> Translator::search(const std::vector<Tokens>& sentences, TranslateOptions options,
                                                         const std::function<void(int64_t)>& after_batch) const {
  detail::require(options.batch_size > 0 && 0 < options.beam && options.beam <= 100, "translate",
                  "the batch size must be positive, and the beam from 1 to 100.");
  const DeviceScope here(Device::cpu());
  const PrecisionScope precision(precision_);
  std::vector<size_t> order;  // of the sentences that have more than a start and an end, shortest first
  for (size_t i = 0; i < sentences.size(); ++i) {
    detail::require(std::ssize(sentences[i]) <= most_tokens + 2, "translate", "sentence ", i + 1,
                    " has over 1,000 tokens. Split it.");
    if (sentences[i].size() > 2) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return sentences[a].size() < sentences[b].size(); });

  std::vector<std::vector<Translation>> results(sentences.size());
  for (size_t first = 0; first < order.size(); first += options.batch_size) {
    std::vector<Tokens> batch(std::min<size_t>(options.batch_size, order.size() - first));
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = sentences[order[first + i]];
    const auto found = network_->search(batch, options.beam);
    for (size_t i = 0; i < batch.size(); ++i) {
      for (const auto& [tokens, score] : found[i])
        results[order[first + i]].push_back({data::on_one_line(info_.target.decode(tokens)), score});
    }
    if (after_batch) after_batch(std::ssize(batch));
  }
  for (std::vector<Translation>& own : results) own.resize(std::max<size_t>(own.size(), 1));
  return results;
}

std::vector<std::vector<Translation>> Translator::alternatives(const std::vector<std::string>& sentences,
                                                               TranslateOptions options,
                                                               const std::function<void(int64_t)>& after_batch) const {
  std::vector<Tokens> pieces;
  Sequences owners;  // the pieces of each sentence
  for (size_t i = 0; i < sentences.size(); ++i) {
    data::split_lines(sentences[i], detail::text("sentence ", i + 1));  // refuses another encoding
    add_pieces(info_, info_.source.normalize(sentences[i]), most_tokens, pieces);
    owners.starts.push_back(std::ssize(pieces));
  }
  const std::vector<std::vector<Translation>> found = search(pieces, options, after_batch);
  std::vector<std::vector<Translation>> results;
  for (int64_t i = 0; i < owners.count(); ++i) {
    std::vector<Translation>& own = results.emplace_back(found[owners.row(i, 0)]);
    for (int64_t piece = 1; piece < owners.length(i); ++piece) {
      const std::vector<Translation>& more = found[owners.row(i, piece)];
      for (size_t rank = 0; rank < own.size(); ++rank) {
        const Translation& next = more[std::min(rank, more.size() - 1)];
        own[rank] = {own[rank].text + " " + next.text,
                     std::lerp(own[rank].score, next.score, 1 / static_cast<float>(piece + 1))};
      }
    }
  }
  return results;
}

std::string Translator::translate(const std::string& sentence, TranslateOptions options) const {
  return translate_all({sentence}, options)[0];
}

std::vector<std::string> Translator::translate_all(const std::vector<std::string>& sentences, TranslateOptions options,
                                                   const std::function<void(int64_t)>& after_batch) const {
  return best_of(alternatives(sentences, options, after_batch));
}

std::vector<std::string> Translator::translate_tokens(const std::vector<Tokens>& sentences, TranslateOptions options,
                                                      const std::function<void(int64_t)>& after_batch) const {
  return best_of(search(sentences, options, after_batch));
}

}  // namespace spool

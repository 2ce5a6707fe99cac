#include <spool/inference/translator.hpp>

#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool {
namespace {

/// Adds the text's tokens. A text of over `most` is halved near its middle, at a sentence's end or else at a space,
/// until each piece is about as long as the sentences that models are trained on.
void add_pieces(const data::Vocabulary& vocabulary, const std::string& text, int64_t most,
                std::vector<Tokens>& pieces) {
  constexpr int64_t usual_tokens = 100;
  if (Tokens tokens = vocabulary.encode(text); std::ssize(tokens) <= most + 2)
    return pieces.push_back(std::move(tokens));
  size_t cut = std::string::npos;
  for (const std::string_view end : {". ", "。", "? ", "! ", ", ", " "}) {
    const size_t found = text.rfind(end, text.size() * 3 / 4);
    if (cut == std::string::npos && found != std::string::npos && found > text.size() / 4) cut = found + end.size();
  }
  if (cut == std::string::npos) cut = text.size() / 2;
  while ((text[cut] & 0xc0) == 0x80) ++cut;  // within a character
  for (const std::string& half : {text.substr(0, cut), text.substr(cut)})
    add_pieces(vocabulary, std::string(data::trimmed(half)), usual_tokens, pieces);
}

}  // namespace

std::vector<std::string> Translator::translate_tokens(const std::vector<Tokens>& sentences, TranslateOptions options,
                                                      const std::function<void(int64_t)>& after_batch) const {
  detail::require(options.batch_size > 0 && 0 < options.beam && options.beam <= 100, "translate",
                  "the batch size must be positive, and the beam from 1 to 100.");
  std::vector<size_t> order;  // of the sentences that have more than <start> and <end>, shortest first
  for (size_t i = 0; i < sentences.size(); ++i) {
    detail::require(std::ssize(sentences[i]) <= most_tokens + 2, "translate", "sentence ", i + 1,
                    " has over 1,000 tokens. Split it.");
    if (sentences[i].size() > 2) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return sentences[a].size() < sentences[b].size(); });

  std::vector<std::string> lines(sentences.size());
  for (size_t first = 0; first < order.size(); first += options.batch_size) {
    std::vector<Tokens> batch(std::min<size_t>(options.batch_size, order.size() - first));
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = sentences[order[first + i]];
    batch = network_->translate(batch, options.beam);
    for (size_t i = 0; i < batch.size(); ++i)
      lines[order[first + i]] = data::on_one_line(info_.target.decode(batch[i]));
    if (after_batch) after_batch(std::ssize(batch));
  }
  return lines;
}

Translator::Translator(const std::string& path) : Translator(ModelFile(path)) {}
Translator::Translator(const void* bytes, size_t size) : Translator(ModelFile(bytes, size)) {}

Translator::Translator(const ModelFile& file) : info_(file.translator_info()) {
  const auto make = [&] { return std::make_unique<nn::Seq2seq>(info_.options); };
  network_ =
      std::static_pointer_cast<nn::Seq2seq>(detail::restore_network(file.path, file.tensors, Device::cpu(), make));
}

Translator::Translator(std::shared_ptr<nn::Seq2seq> network, const data::Vocabulary& source,
                       const data::Vocabulary& target)
    : info_{network ? network->options() : nn::Seq2seqOptions(), source, target}, network_(std::move(network)) {
  detail::require(
      network_ && info_.options.source_words == source.size() && info_.options.target_words == target.size(),
      "Translator", "it needs a network for vocabularies of ", source.size(), " and ", target.size(), " words.");
  network_->eval();
}

std::string Translator::translate(const std::string& sentence, TranslateOptions options) const {
  return translate_all({sentence}, options)[0];
}

std::vector<std::string> Translator::translate_all(const std::vector<std::string>& sentences, TranslateOptions options,
                                                   const std::function<void(int64_t)>& after_batch) const {
  const DeviceScope here(Device::cpu());
  std::vector<Tokens> pieces;
  std::vector<size_t> owners;  // each piece's sentence
  for (size_t i = 0; i < sentences.size(); ++i) {
    data::split_lines(sentences[i], detail::text("sentence ", i + 1));  // refuses another encoding
    add_pieces(info_.source, info_.source.normalize(sentences[i]), most_tokens, pieces);
    owners.resize(pieces.size(), i);
  }
  const std::vector<std::string> translated = translate_tokens(pieces, options, after_batch);
  std::vector<std::string> lines(sentences.size());
  for (size_t i = 0; i < pieces.size(); ++i) lines[owners[i]] += (lines[owners[i]].empty() ? "" : " ") + translated[i];
  return lines;
}

}  // namespace spool

#include <spool/inference/translator.hpp>

#include <spool/data/text.hpp>

namespace spool {

bool detail::shorten(Tokens& tokens, int64_t most) {
  const bool longer = std::ssize(tokens) > most + 2;
  if (longer) tokens.erase(tokens.begin() + most + 1, tokens.end() - 1);
  return longer;
}

std::vector<std::string> detail::translate_tokens(nn::Seq2seq& network, const std::vector<Tokens>& sentences,
                                                  const data::Vocabulary& target, TranslateOptions options,
                                                  const std::function<void(int64_t)>& after_batch) {
  require(options.batch_size > 0 && 0 < options.beam && options.beam <= 100, "translate",
          "the batch size must be positive, and the beam from 1 to 100.");
  std::vector<size_t> order;  // of the sentences that have more than <start> and <end>, shortest first
  for (size_t i = 0; i < sentences.size(); ++i) {
    if (sentences[i].size() > 2) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return sentences[a].size() < sentences[b].size(); });

  std::vector<std::string> lines(sentences.size());
  for (size_t first = 0; first < order.size(); first += options.batch_size) {
    std::vector<Tokens> batch(std::min<size_t>(options.batch_size, order.size() - first));
    for (size_t i = 0; i < batch.size(); ++i) batch[i] = sentences[order[first + i]];
    batch = network.translate(batch, options.beam);
    for (size_t i = 0; i < batch.size(); ++i) lines[order[first + i]] = target.decode(batch[i]);
    after_batch(std::ssize(batch));
  }
  return lines;
}

Translator::Translator(const std::string& path) : Translator(path, load_safetensors(path)) {}
Translator::Translator(const void* bytes, size_t size) : Translator("the bytes", load_safetensors(bytes, size)) {}

Translator::Translator(const std::string& name, const TensorFile& file)
    : info_(detail::read_translator_info(name, file.metadata)),
      network_(
          detail::restore_network(name, file.tensors, [&] { return std::make_unique<nn::Seq2seq>(info_.options); })) {}

std::string Translator::translate(const std::string& sentence, TranslateOptions options) const {
  return translate_all({sentence}, options)[0];
}

std::vector<std::string> Translator::translate_all(const std::vector<std::string>& sentences,
                                                   TranslateOptions options) const {
  const DeviceScope here(Device::cpu());
  std::vector<Tokens> tokens;
  for (const std::string& sentence : sentences) {
    data::split_lines(sentence, detail::text("sentence ", tokens.size() + 1));  // refuses another encoding
    detail::shorten(tokens.emplace_back(info_.source.encode(data::normalize_text(sentence))));
  }
  return detail::translate_tokens(static_cast<nn::Seq2seq&>(*network_), tokens, info_.target, options, [](int64_t) {});
}

}  // namespace spool

#include <spool/inference/translator.hpp>

#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool {

std::vector<std::string> Translator::translate_tokens(std::vector<Tokens> sentences, TranslateOptions options,
                                                      const std::function<void(int64_t)>& after_batch) const {
  detail::require(options.batch_size > 0 && 0 < options.beam && options.beam <= 100, "translate",
                  "the batch size must be positive, and the beam from 1 to 100.");
  std::vector<size_t> order;  // of the sentences that have more than <start> and <end>, shortest first
  for (size_t i = 0; i < sentences.size(); ++i) {
    shorten(sentences[i], most_tokens);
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
  network_ = std::static_pointer_cast<nn::Seq2seq>(detail::restore_network(file, Device::cpu(), make));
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

std::vector<std::string> Translator::translate_all(const std::vector<std::string>& sentences,
                                                   TranslateOptions options) const {
  const DeviceScope here(Device::cpu());
  std::vector<Tokens> tokens;
  for (const std::string& sentence : sentences) {
    data::split_lines(sentence, detail::text("sentence ", tokens.size() + 1));  // refuses another encoding
    tokens.push_back(info_.source.encode(info_.source.normalize(sentence)));
  }
  return translate_tokens(std::move(tokens), options);
}

}  // namespace spool

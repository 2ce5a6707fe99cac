// A translator's part of a weights file. docs/weights.md describes the format.
#include <spool/inference/description.hpp>
#include <spool/inference/model_file.hpp>

namespace spool {

using detail::Metadata;
using detail::require;
using Cell = nn::Seq2seqOptions::Cell;

TranslatorInfo ModelFile::translator_info() const { return detail::translator_info(path, metadata); }

TranslatorInfo detail::translator_info(const std::string& path, const Metadata& metadata) {
  const nlohmann::json stored = read_description(path, metadata);
  require(!stored.is_null(), path, "spool did not write it, and no config.json of a T5 or a Marian is beside it.");
  require(stored.contains("source_vocabulary"), path, "it holds a network for images. Load it as a Classifier.");
  try {
    const data::Vocabulary source = data::Vocabulary::load(stored["source_vocabulary"]);
    TranslatorInfo info{
        {},
        source,
        stored.contains("target_vocabulary") ? data::Vocabulary::load(stored["target_vocabulary"]) : source,
        stored.at("name"),
        {},
        stored.value("prefix", "")};
    if (info.model == "transformer") info.transformer = stored_fields<nn::TransformerOptions>(stored);
    if (info.model != "seq2seq") return info;
    info.options = {source.size(),
                    info.target.size(),
                    stored.at("embedding"),
                    stored.at("hidden"),
                    stored.at("layers"),
                    stored.at("cell") == "gru" ? Cell::gru : Cell::lstm,
                    stored.at("bidirectional")};
    if (info.options.layers > 100 || info.options.hidden > 1'000'000) throw Error("its sizes are impossible.");
    return info;
  } catch (const std::exception& error) {
    detail::fail(path, "cannot use its description of the model: ", error.what());
  }
}

Metadata model_metadata(const TranslatorInfo& info) {
  const nn::Seq2seqOptions& options = info.options;
  nlohmann::ordered_json description;
  if (info.model == "transformer") detail::store_fields(info.transformer, description);
  if (info.model == "seq2seq") {
    description = {{"embedding", options.embedding},
                   {"hidden", options.hidden},
                   {"layers", options.layers},
                   {"bidirectional", options.bidirectional},
                   {"cell", options.cell == Cell::gru ? "gru" : "lstm"}};
  }
  description["source_vocabulary"] = info.source.save();
  if (std::string target = info.target.save(); info.model == "seq2seq" || description["source_vocabulary"] != target)
    description["target_vocabulary"] = std::move(target);
  if (!info.prefix.empty()) description["prefix"] = info.prefix;
  description["name"] = info.model;
  return detail::metadata_of(description);
}

Tokens TranslatorInfo::encode_source(const std::string& sentence) const {
  return source.encode(prefix.empty() || sentence.empty() ? sentence : source.normalize(prefix) + " " + sentence);
}

std::unique_ptr<nn::EncoderDecoder> TranslatorInfo::make_network(const nn::TextModels& own_models) const {
  if (model == "seq2seq") return std::make_unique<nn::Seq2seq>(options);
  if (model == "transformer") return std::make_unique<nn::Transformer>(transformer);
  for (const nn::TextModel& row : own_models) {
    if (row.name == model) return row.make(source.size(), target.size());
  }
  throw Error(
      "'" + printable(model) +
      "' is not a built-in translator. Use the program that trained it, or add nn::text_model_of<YourNetwork>(\"" +
      printable(model) + "\") to the models of your own.");
}

void save_model(const std::string& path, const nn::EncoderDecoder& network, const TranslatorInfo& info) {
  const nn::Seq2seqOptions& options = info.options;
  require(info.model != "seq2seq" ||
              (options.source_words == info.source.size() && options.target_words == info.target.size()),
          "save_model", "the network has ", options.source_words, " and ", options.target_words,
          " words, but the vocabularies ", info.source.size(), " and ", info.target.size(), ".");
  save_safetensors(path, {network.state(), model_metadata(info)});
}

void save_model(const std::string& path, const nn::Seq2seq& network, const data::Vocabulary& source,
                const data::Vocabulary& target) {
  save_model(path, network, {network.options(), source, target});
}

}  // namespace spool

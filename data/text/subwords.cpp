#include <spool/data/text/subwords.hpp>

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>
#include <algorithm>
#include <map>
#include <set>
#include <spool/data/bleu.hpp>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::data {

using detail::require;

namespace {

constexpr size_t longest_sentence = 16384;  // bytes; longer ones are not learnt from

class Sentences : public sentencepiece::SentenceIterator {
 public:
  Sentences(const std::vector<std::string>& all, const char* prefix) : all_(all), prefix_(prefix) {}
  bool done() const override { return at_ == all_.size(); }
  void Next() override { ++at_; }
  const std::string& value() const override { return value_ = prefix_ + all_[at_]; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  const std::vector<std::string>& all_;
  const char* prefix_;
  size_t at_ = 0;
  mutable std::string value_;
};

std::vector<std::string> characters_of(const std::string& text) {
  std::vector<std::string> characters;
  for (const char byte : text) {
    if ((byte & 0xc0) != 0x80 || characters.empty()) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

/// The `most` commonest characters, of those that occur at least so often.
std::set<std::string> alphabet_of(const std::vector<std::string>& sentences, int64_t least_count, int64_t most) {
  std::map<std::string, int64_t> counts;
  for (const std::string& sentence : sentences) {
    for (const std::string& character : characters_of(sentence)) ++counts[character];
  }
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  std::set<std::string> alphabet;
  for (const auto& [character, count] : sorted) {
    if (count >= least_count && std::ssize(alphabet) < most) alphabet.insert(character);
  }
  return alphabet;
}

/// The sentences without their rare words, and then each common character alone, to spell those words. In a script
/// without spaces, each character counts as a word.
std::vector<std::string> without_rare_words(std::vector<std::string> sentences, const VocabularyOptions& options) {
  const std::set<std::string> alphabet =
      alphabet_of(sentences, options.cased ? options.least_count : 1, options.size * 3 / 4);
  const auto words_of = [&](const std::string& text) {
    return lacks_spaces({text}) ? split_characters(text) : split_words(text, true);
  };
  std::unordered_map<std::string, int64_t> counts;
  for (const std::string& sentence : sentences) {
    for (const std::string& word : words_of(sentence)) ++counts[word];
  }
  std::erase_if(counts, [&](const auto& entry) {
    const std::vector<std::string> characters = characters_of(entry.first);
    return entry.second < options.least_count ||
           std::any_of(characters.begin(), characters.end(),
                       [&](const std::string& one) { return !alphabet.contains(one); });
  });
  for (std::string& sentence : sentences) {
    std::vector<std::string> words = words_of(sentence);
    std::erase_if(words, [&](const std::string& word) { return !counts.contains(word); });
    sentence = join_words(words, false);
  }
  sentences.insert(sentences.end(), alphabet.begin(), alphabet.end());
  sentences.emplace_back(".");  // SentencePiece needs some text
  return sentences;
}

}  // namespace

std::string Vocabulary::Subwords::train(const std::vector<std::string>& sentences, const VocabularyOptions& options) {
  const int64_t size = options.size;
  // Byte-pair encoding counts in integers, so its pieces are the same everywhere. The text is normalised already.
  const auto number = [](int64_t value) { return std::to_string(value); };
  std::unordered_map<std::string, std::string> flags{{"model_type", "bpe"},
                                                     {"vocab_size", number(size)},
                                                     {"hard_vocab_limit", "false"},
                                                     {"character_coverage", "1"},
                                                     {"normalization_rule_name", "identity"},
                                                     {"max_sentence_length", number(longest_sentence)},
                                                     {"num_threads", "1"},
                                                     {"minloglevel", "2"},
                                                     {"unk_surface", "<unk>"},
                                                     {"pad_id", number(token::padding)},
                                                     {"unk_id", number(token::unknown)},
                                                     {"bos_id", number(token::start)},
                                                     {"eos_id", number(token::end)}};
  if (options.cased) {  // the rarest characters are spelt in bytes, so that the network learns those too
    flags["character_coverage"] = "0.9995";
    flags.insert({{"byte_fallback", "true"}, {"remove_extra_whitespaces", "false"}, {"add_dummy_prefix", "false"}});
    flags["unk_surface"] = " ";
  }
  const std::vector<std::string> common =
      options.least_count > 1 ? without_rare_words(sentences, options) : std::vector<std::string>();
  if (!common.empty()) flags["character_coverage"] = "1";
  Sentences source(common.empty() ? sentences : common, options.cased ? " " : "");
  std::string bytes;
  const auto status = sentencepiece::SentencePieceTrainer::Train(flags, &source, &bytes);
  const std::string cause = status.ToString();
  require(status.ok(), "subwords", "cannot make ", size, " pieces from this text: ",
          cause.find("required_chars") != std::string::npos
              ? options.cased ? "its different characters and the 256 bytes are more than that. Ask for more."
                              : "it has more different characters than that. Ask for more."
              : cause);
  return bytes;
}

Vocabulary::Subwords::Subwords(std::string bytes, bool lossless)
    : model(std::move(bytes)),
      lossless_(lossless),
      processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  require(processor_->LoadFromSerializedProto(model).ok(), "vocabulary", "its subword model is damaged.");
  size = processor_->GetPieceSize();
}

// A run of unknown characters takes SentencePiece the square of its length, so a long text goes in parts. No piece
// spans a space, so a cut there changes nothing.
Tokens Vocabulary::Subwords::encode(const std::string& sentence) const {
  constexpr std::string_view space_mark = "\u2581";  // SentencePiece's for a space, so it must itself go as its bytes
  const std::string text = lossless_ && !sentence.empty() ? " " + sentence : sentence;
  Tokens tokens;
  for (std::string_view rest = text; !rest.empty();) {
    if (lossless_ && rest.starts_with(space_mark)) {
      for (const char* byte : {"<0xE2>", "<0x96>", "<0x81>"}) tokens.push_back(token(byte));
      rest.remove_prefix(space_mark.size());
      continue;
    }
    size_t length = rest.size() <= longest_sentence ? rest.size() : rest.substr(0, longest_sentence).rfind(' ');
    if (length == 0 || length == std::string_view::npos) length = longest_sentence;
    while (length < rest.size() && (rest[length] & 0xc0) == 0x80) ++length;  // to the end of a character
    if (lossless_) length = std::min(length, rest.substr(0, length).find(space_mark));
    const std::vector<int> pieces = processor_->EncodeAsIds(std::string(rest.substr(0, length)));
    tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    rest.remove_prefix(length);
  }
  return tokens;
}

std::string Vocabulary::Subwords::decode(const Tokens& tokens) const {
  const std::string text = processor_->DecodeIds({tokens.begin(), tokens.end()});
  return text.substr(lossless_ && text.starts_with(' ') ? 1 : 0);
}

int64_t Vocabulary::Subwords::token(const std::string& piece) const { return processor_->PieceToId(piece); }

std::string Vocabulary::Subwords::piece(int64_t token) const { return processor_->IdToPiece(static_cast<int>(token)); }

std::vector<std::string> Vocabulary::Subwords::split(const std::string& sentence) const {
  if (sentence.size() <= longest_sentence)
    return processor_->EncodeAsPieces(sentence);  // an unknown piece keeps its text
  std::vector<std::string> pieces;
  for (const int64_t token : encode(sentence)) pieces.push_back(piece(token));
  return pieces;
}

std::string Vocabulary::Subwords::join(const std::vector<std::string>& pieces) const {
  std::string text = processor_->DecodePieces(pieces);
  for (size_t at = 0; (at = text.find("\u2581", at)) != std::string::npos;)
    text.replace(at, 3, " ");  // in pieces that it lacks
  return std::string(trimmed(text));
}

}  // namespace spool::data

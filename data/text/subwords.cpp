#include <spool/data/text/subwords.hpp>

#ifdef SPOOL_SENTENCEPIECE
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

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

}  // namespace

bool has_subwords() { return true; }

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
  Sentences source(sentences, options.cased ? " " : "");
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
  if (lossless_) return sentence.empty() ? Tokens() : encode_exactly(" " + sentence);
  Tokens tokens;
  for (std::string_view rest = sentence; !rest.empty();) {
    size_t length = rest.size() <= longest_sentence ? rest.size() : rest.substr(0, longest_sentence).rfind(' ') + 1;
    if (length == 0) length = longest_sentence;
    while (length < rest.size() && (rest[length] & 0xc0) == 0x80) ++length;  // to the end of a character
    const std::vector<int> pieces = processor_->EncodeAsIds(std::string(rest.substr(0, length)));
    tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    rest.remove_prefix(length);
  }
  return tokens;
}

// SentencePiece writes a space as U+2581, so that character itself must go as its bytes.
Tokens Vocabulary::Subwords::encode_exactly(std::string_view text) const {
  constexpr std::string_view space_mark = "\u2581";
  Tokens tokens;
  while (!text.empty()) {
    if (text.starts_with(space_mark)) {
      for (const char* byte : {"<0xE2>", "<0x96>", "<0x81>"}) tokens.push_back(processor_->PieceToId(byte));
      text.remove_prefix(space_mark.size());
      continue;
    }
    size_t length = std::min(text.size(), longest_sentence);
    while (length < text.size() && (text[length] & 0xc0) == 0x80) ++length;
    length = std::min(length, text.substr(0, length).find(space_mark));
    const std::vector<int> pieces = processor_->EncodeAsIds(std::string(text.substr(0, length)));
    tokens.insert(tokens.end(), pieces.begin(), pieces.end());
    text.remove_prefix(length);
  }
  return tokens;
}

std::string Vocabulary::Subwords::decode(const Tokens& tokens) const {
  const std::string text = processor_->DecodeIds({tokens.begin(), tokens.end()});
  return text.substr(lossless_ && text.starts_with(' ') ? 1 : 0);
}

}  // namespace spool::data

#else

namespace spool::data {
namespace {

[[noreturn]] void missing() {
  throw Error(
      "this build has no subwords. Install SentencePiece (Debian: libsentencepiece-dev), and build in a fresh folder.");
}

}  // namespace

bool has_subwords() { return false; }
std::string Vocabulary::Subwords::train(const std::vector<std::string>&, const VocabularyOptions&) { missing(); }
Vocabulary::Subwords::Subwords(std::string bytes, bool lossless) : model(std::move(bytes)), lossless_(lossless) {
  missing();
}
Tokens Vocabulary::Subwords::encode(const std::string&) const {
  static_cast<void>(lossless_);
  missing();
}
std::string Vocabulary::Subwords::decode(const Tokens&) const { missing(); }

}  // namespace spool::data

#endif

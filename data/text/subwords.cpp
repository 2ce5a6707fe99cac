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
  explicit Sentences(const std::vector<std::string>& all) : all_(all) {}
  bool done() const override { return at_ == all_.size(); }
  void Next() override { ++at_; }
  const std::string& value() const override { return all_[at_]; }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  const std::vector<std::string>& all_;
  size_t at_ = 0;
};

}  // namespace

bool has_subwords() { return true; }

std::string Vocabulary::Subwords::train(const std::vector<std::string>& sentences, int64_t size) {
  // Byte-pair encoding counts in integers, so its pieces are the same everywhere. The text is normalised already.
  const auto number = [](int64_t value) { return std::to_string(value); };
  const std::unordered_map<std::string, std::string> flags{{"model_type", "bpe"},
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
  Sentences source(sentences);
  std::string bytes;
  const auto status = sentencepiece::SentencePieceTrainer::Train(flags, &source, &bytes);
  const std::string cause = status.ToString();
  require(status.ok(), "subwords", "cannot make ", size, " pieces from this text: ",
          cause.find("required_chars") != std::string::npos
              ? "it has more different characters than that. Ask for more."
              : cause);
  return bytes;
}

Vocabulary::Subwords::Subwords(std::string bytes)
    : model(std::move(bytes)), processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  require(processor_->LoadFromSerializedProto(model).ok(), "vocabulary", "its subword model is damaged.");
  size = processor_->GetPieceSize();
}

// A run of unknown characters takes SentencePiece the square of its length, so a long text goes in parts. No piece
// spans a space, so a cut there changes nothing.
Tokens Vocabulary::Subwords::encode(const std::string& sentence) const {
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

std::string Vocabulary::Subwords::decode(const Tokens& tokens) const {
  return processor_->DecodeIds({tokens.begin(), tokens.end()});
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
std::string Vocabulary::Subwords::train(const std::vector<std::string>&, int64_t) { missing(); }
Vocabulary::Subwords::Subwords(std::string bytes) : model(std::move(bytes)) { missing(); }
Tokens Vocabulary::Subwords::encode(const std::string&) const { missing(); }
std::string Vocabulary::Subwords::decode(const Tokens&) const { missing(); }

}  // namespace spool::data

#endif

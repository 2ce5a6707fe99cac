// Vocabularies, which turn normalised sentences into tokens and back, and a data set of such pairs.
#pragma once

#include <spool/core/tokens.hpp>
#include <spool/data/dataset.hpp>
#include <unordered_map>

namespace spool::data {

struct VocabularyOptions {
  int64_t size = 8000;    // at most, the four reserved tokens included
  bool subwords = false;  // SentencePiece's pieces in place of words
  /// The sentences keep their case. With subwords, `decode` then gives back any text that `encode` took, byte for byte.
  bool cased = false;
  /// Words that occur less often give no token, so that the vocabulary fits the corpus, and holds nobody's address.
  int64_t least_count = 1;
};

class Vocabulary {
 public:
  /// The most frequent words, or subwords, of these normalised sentences.
  explicit Vocabulary(const std::vector<std::string>& sentences, VocabularyOptions options = {});

  /// From the bytes of a published SentencePiece model. The tokens are its own ids, and it normalises text by its own
  /// rules. `pieces`, if given, are the pieces by other ids, as in Marian's vocab.json.
  static Vocabulary from_sentencepiece(std::string model, const std::vector<std::string>& pieces = {});

  /// To and from UTF-8 text that can be stored.
  std::string save() const;
  static Vocabulary load(const std::string& saved);

  int64_t size() const;

  /// A text as this vocabulary's sentences are normalised: by `normalize_text`, or by `normalize_cased`.
  std::string normalize(std::string_view text) const;
  bool is_cased() const { return cased_; }
  /// Whether it has cased subwords, which need no normalising and have no unknown token.
  bool is_lossless() const { return cased_ && subwords_ != nullptr && !published_; }

  const SpecialTokens& special() const { return special_; }
  int64_t unknown() const { return unknown_; }
  /// The start token, the normalised sentence's tokens, and the end token.
  Tokens encode(const std::string& sentence) const;
  /// The text of some tokens. An unknown one is "<unk>"; the other reserved ones are left out.
  std::string decode(const Tokens& tokens) const;

  /// A normalised sentence's words. Punctuation is split off, unless the training text was
  /// tokenised already, as a space before most of its final full stops shows.
  std::vector<std::string> words(const std::string& sentence) const;

 private:
  class Subwords;

  Vocabulary() = default;
  void add_word(const std::string& word);

  /// Of a published model's piece.
  int64_t token_of(const std::string& piece, int64_t otherwise) const;
  Tokens encode_published(const std::string& sentence) const;

  bool tokenized_ = false, cased_ = false, published_ = false;
  SpecialTokens special_;
  int64_t unknown_ = token::unknown;
  std::vector<std::string> words_;  // after the reserved tokens; or a published model's pieces, if they have other ids
  std::unordered_map<std::string, int64_t> tokens_;
  std::shared_ptr<const Subwords> subwords_;
};

/// Sample i is sources[i] and targets[i]. A loader pads them, and when it shuffles, batches those of similar length.
DatasetPointer from_tokens(std::vector<Tokens> sources, std::vector<Tokens> targets);

}  // namespace spool::data

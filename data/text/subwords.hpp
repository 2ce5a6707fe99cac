// Private: SentencePiece.
#pragma once

#include <spool/data/vocabulary.hpp>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace spool::data {

class Vocabulary::Subwords {
 public:
  /// Returns the model's bytes.
  static std::string train(const std::vector<std::string>& sentences, const VocabularyOptions& options);
  Subwords(std::string bytes, bool lossless);

  std::string model;
  int64_t size = 0;
  Tokens encode(const std::string& sentence) const;
  std::string decode(const Tokens& tokens) const;

  int64_t token(const std::string& piece) const;
  std::string piece(int64_t token) const;
  std::vector<std::string> split(const std::string& sentence) const;
  std::string join(const std::vector<std::string>& pieces) const;

 private:
  bool lossless_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
};

}  // namespace spool::data

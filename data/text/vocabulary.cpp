// A saved vocabulary is lines of text. The first is "words" or "subwords", then " cased" and " tokenized" if the
// training text was, then " 1" for the format's version. One word a line follows, or SentencePiece's model in
// hexadecimal. A published model has the first line "published 1", and its pieces follow it if they have other ids.
#include <spool/data/vocabulary.hpp>

#include <charconv>
#include <spool/data/text.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/data/text/subwords.hpp>

namespace spool::data {

using detail::require;

namespace {

constexpr const char *unknown_text = "<unk>", *published_line = "published 1";

bool looks_tokenized(const std::vector<std::string>& sentences) {
  int64_t votes = 0;
  for (const std::string& sentence : sentences) {
    if (sentence.size() > 1 && sentence.ends_with('.')) votes += sentence.ends_with(" .") ? 1 : -1;
  }
  return votes > 0;
}

std::string first_line(bool subwords, bool cased, bool tokenized) {
  return detail::text(subwords ? "subwords" : "words", cased ? " cased" : "", tokenized ? " tokenized" : "", " 1");
}

class TokenPairs : public Dataset {
 public:
  TokenPairs(std::vector<Tokens> sources, std::vector<Tokens> targets)
      : sources_(std::move(sources)), targets_(std::move(targets)) {}

  int64_t size() const override { return std::ssize(sources_); }
  int64_t sample_length(int64_t index) const override { return std::ssize(targets_.at(index)); }
  Sample sample(int64_t index, Random&) const override {
    const auto tensor = [](const Tokens& tokens) { return Tensor::from({std::ssize(tokens)}, tokens); };
    return {tensor(sources_.at(index)), tensor(targets_.at(index))};
  }

 private:
  std::vector<Tokens> sources_, targets_;
};

}  // namespace

Vocabulary::Vocabulary(const std::vector<std::string>& sentences, VocabularyOptions options)
    : tokenized_(looks_tokenized(sentences)), cased_(options.cased) {
  require(token::reserved < options.size && options.size <= INT32_MAX, "vocabulary", "its size must be above the ",
          token::reserved, " reserved tokens, not ", options.size, ".");
  if (options.subwords) {
    subwords_ = std::make_shared<Subwords>(Subwords::train(sentences, options), cased_);
    return;
  }
  std::vector<std::pair<std::string, int64_t>> counts;  // in the order of first use, which breaks ties
  std::unordered_map<std::string, size_t> places;
  for (const std::string& sentence : sentences) {
    for (const std::string& word : words(sentence)) {
      if (word == unknown_text) continue;
      const auto [place, fresh] = places.emplace(word, counts.size());
      if (fresh) counts.emplace_back(word, 0);
      ++counts[place->second].second;
    }
  }
  std::stable_sort(counts.begin(), counts.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  for (size_t i = 0; i < counts.size() && size() < options.size && counts[i].second >= options.least_count; ++i)
    add_word(counts[i].first);
}

Vocabulary Vocabulary::from_sentencepiece(std::string model, const std::vector<std::string>& pieces) {
  Vocabulary own;
  own.published_ = own.cased_ = true;
  own.subwords_ = std::make_shared<Subwords>(std::move(model), false);
  for (const std::string& piece : pieces) own.tokens_.emplace(piece, own.tokens_.size());
  own.words_ = pieces;
  own.unknown_ = own.token_of(unknown_text, -1);
  const int64_t end = own.token_of("</s>", -1), padding = own.token_of("<pad>", -1);
  require(end >= 0 && own.unknown_ >= 0 && own.tokens_.size() == pieces.size(), "vocabulary",
          "it needs the pieces </s> and <unk>, and no piece twice.");
  own.special_ = {own.token_of("<s>", padding >= 0 ? padding : end), end, padding};
  return own;
}

int64_t Vocabulary::token_of(const std::string& piece, int64_t otherwise) const {
  if (words_.empty()) return subwords_->piece(subwords_->token(piece)) == piece ? subwords_->token(piece) : otherwise;
  return tokens_.contains(piece) ? tokens_.at(piece) : otherwise;
}

void Vocabulary::add_word(const std::string& word) {
  tokens_.emplace(word, size());
  words_.push_back(word);
}

std::string Vocabulary::save() const {
  std::string saved = (published_ ? published_line : first_line(subwords_ != nullptr, cased_, tokenized_)) + "\n";
  for (const uint8_t byte : subwords_ ? subwords_->model : "")
    saved += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  if (subwords_ && !words_.empty()) saved += "\n";
  for (const std::string& word : words_) saved += word + "\n";
  return saved;
}

Vocabulary Vocabulary::load(const std::string& saved) {
  const std::vector<std::string> lines = split_lines(saved, "vocabulary");
  const bool published = lines.size() >= 2 && lines[0] == published_line,
             subwords = published || saved.starts_with("subwords");
  Vocabulary vocabulary;
  vocabulary.cased_ = saved.starts_with(subwords ? "subwords cased" : "words cased");
  vocabulary.tokenized_ = saved.starts_with(first_line(subwords, vocabulary.cased_, true));
  require(published || (saved.starts_with(first_line(subwords, vocabulary.cased_, vocabulary.tokenized_) + "\n") &&
                        (!subwords || lines.size() == 2)),
          "vocabulary", "it is damaged, or was saved by a newer spool.");
  if (!subwords) {
    for (size_t line = 1; line < lines.size(); ++line) vocabulary.add_word(lines[line]);
    return vocabulary;
  }
  std::string model;
  for (size_t at = 0; at + 1 < lines[1].size(); at += 2) {
    uint8_t byte = 0;
    const char* digits = &lines[1][at];
    require(std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2, "vocabulary",
            "its subword model is damaged.");
    model += static_cast<char>(byte);
  }
  if (published) return from_sentencepiece(model, {lines.begin() + 2, lines.end()});
  vocabulary.subwords_ = std::make_shared<Subwords>(model, vocabulary.cased_);
  const bool ours = vocabulary.size() > token::end && vocabulary.subwords_->piece(token::end) == "</s>";
  return ours ? vocabulary : from_sentencepiece(model);
}

int64_t Vocabulary::size() const {
  return published_ && !words_.empty() ? std::ssize(words_)
         : subwords_                   ? subwords_->size
                                       : token::reserved + std::ssize(words_);
}

std::vector<std::string> Vocabulary::words(const std::string& sentence) const {
  return split_words(sentence, !tokenized_);
}

std::string Vocabulary::normalize(std::string_view text) const {
  return published_ ? std::string(trimmed(text)) : cased_ ? normalize_cased(text) : normalize_text(text);
}

// Marian's models for several languages take a first word such as ">>deu<<" as one token.
Tokens Vocabulary::encode_published(const std::string& sentence) const {
  Tokens tokens{special_.start};
  const std::string code = sentence.starts_with(">>") ? sentence.substr(0, sentence.find("<<") + 2) : "";
  if (code.size() > 4 && token_of(code, -1) >= 0) tokens.push_back(token_of(code, -1));
  for (const std::string& piece : subwords_->split(sentence.substr(tokens.size() > 1 ? code.size() : 0)))
    tokens.push_back(token_of(piece, unknown_));
  tokens.push_back(special_.end);
  return tokens;
}

Tokens Vocabulary::encode(const std::string& sentence) const {
  if (published_) return encode_published(sentence);
  Tokens tokens = subwords_ ? subwords_->encode(sentence) : Tokens();
  for (const std::string& word : subwords_ ? std::vector<std::string>() : words(sentence)) {
    // People type "a dog." also to a model that was trained on "a dog .".
    for (const std::string& part : tokens_.contains(word) ? std::vector{word} : split_words(word, true)) {
      tokens.push_back(tokens_.contains(part) ? tokens_.at(part) : token::unknown);
    }
  }
  tokens.insert(tokens.begin(), token::start);
  tokens.push_back(token::end);
  return tokens;
}

std::string Vocabulary::decode(const Tokens& tokens) const {
  std::vector<std::string> sentence;
  for (const int64_t number : tokens) {
    if (published_) {  // T5's output layer has more rows than there are pieces
      const bool special = number == special_.start || number == special_.end || number == special_.padding;
      if (!special && 0 <= number && number < size())
        sentence.push_back(words_.empty() ? subwords_->piece(number) : words_[number]);
      continue;
    }
    require(0 <= number && number < size(), "vocabulary", "it has ", size(), " tokens, so none is ", number, ".");
    if (number == token::unknown) sentence.emplace_back(unknown_text);
    if (number >= token::reserved && !subwords_) sentence.push_back(words_[number - token::reserved]);
  }
  if (published_) return subwords_->join(sentence);
  if (is_lossless()) return subwords_->decode(tokens);
  return subwords_ ? normalize_text(subwords_->decode(tokens)) : join_words(sentence, !tokenized_);
}

DatasetPointer from_tokens(std::vector<Tokens> sources, std::vector<Tokens> targets) {
  require(sources.size() == targets.size(), "from_tokens", "there are ", sources.size(), " sources, but ",
          targets.size(), " targets.");
  return std::make_shared<TokenPairs>(std::move(sources), std::move(targets));
}

}  // namespace spool::data

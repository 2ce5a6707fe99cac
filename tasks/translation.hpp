// Translating sentences.
#pragma once

#include <spool/inference/translator.hpp>
#include <spool/tasks/task.hpp>

namespace spool::tasks {

struct TextOptions {
  /// Two files that align line by line, in place of a table as `data`; and the same for `val_data`.
  std::string source = {}, target = {}, val_source = {}, val_target = {};
  int64_t max_length = 250;  // pairs with more tokens on a side are not trained on
  int64_t beam = 1;
  std::optional<std::string> prefix = {};    // goes before each source, and is kept in the weights
  std::optional<int64_t> batch_tokens = {};  // a transformer's batch has about so many target tokens
  nn::TextModels models = {};                // beside "transformer", which is the default, and "seq2seq"

  // Weights decide the rest.
  /// By default the vocabularies have cased subwords, made of the words that occur three times or more.
  std::optional<bool> subwords = {}, cased = {};
  std::optional<int64_t> num_words = {};  // the size of each vocabulary, in place of that rule
  std::optional<int64_t> embedding = {}, hidden = {},
                         heads = {};  // a transformer's `hidden` is its feed-forward layers' width
  std::optional<int> layers = {};
  std::optional<nn::Seq2seqOptions::Cell> cell = {};
  bool bidirectional = false;
};

/// Its scores are "sacrebleu", which chooses the best weights, and "chrf". Synthetic data is sentences of numbers, to
/// be reversed.
Task translation(const TaskOptions& options, const TextOptions& text = {});

/// For a task of `translation`, and a network that it has made.
Translator translator_of(const Task& task, std::shared_ptr<nn::Module> network);

/// The pairs of a table, or of two aligned files if `source` is given. The notes have all that the user should be told.
data::PairTable read_sentences(const std::string& table, const std::string& source, const std::string& target,
                               const data::TableOptions& options);

}  // namespace spool::tasks

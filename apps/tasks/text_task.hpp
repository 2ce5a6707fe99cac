// Translating sentences.
#pragma once

#include <spool/apps/tasks/task.hpp>
#include <spool/data/text.hpp>
#include <spool/inference/translator.hpp>

namespace spool::app {

class TextTask : public Task {
 public:
  TextTask(const Job& job, Purpose purpose, Start start);

  /// One line for each sentence. `first_line` numbers them in warnings.
  std::vector<std::string> translate(const std::vector<std::string>& sentences, Progress& progress,
                                     int64_t first_line = 1);

  Metadata describe() const override;
  std::string validation_digest() const override;
  data::Batch example(int64_t size) const override;
  data::Batch largest_example(int64_t size) const override;
  Variable loss(const data::Batch& batch) override;
  int64_t terms(const data::Batch& batch) const override;
  Evaluation evaluate() override;

 private:
  int64_t default_batch_size() const override { return 64; }
  Device batch_device() const override { return Device::cpu(); }
  std::unique_ptr<nn::Module> make_network() const override;
  Digest digest_data() const override { return digest_; }
  std::string head() const override { return "output"; }

  nn::Seq2seq& translator() const { return static_cast<nn::Seq2seq&>(network()); }
  Json evaluate_share();
  void follow_weights();
  void follow_flags();
  void normalize(data::SentencePairs& pairs) const;
  data::SentencePairs synthetic_pairs(uint64_t seed, int64_t count) const;
  data::DatasetPointer encode(const data::SentencePairs& pairs, int64_t most_tokens);

  Purpose purpose_;
  nn::Seq2seqOptions options_;
  std::optional<data::Vocabulary> source_, target_;
  data::SentencePairs held_out_;
  Words references_;                                 // its targets, as they were written
  int64_t source_length_ = 20, target_length_ = 21;  // the mean, in tokens, once data is read; for estimating memory
  int64_t longest_source_ = 2, longest_target_ = 2;
  Digest digest_;
};

}  // namespace spool::app

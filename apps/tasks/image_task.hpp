// Classifying images.
#pragma once

#include <spool/apps/tasks/task.hpp>
#include <spool/data/images.hpp>
#include <spool/inference/classifier.hpp>

namespace spool::app {

class ImageTask : public Task {
 public:
  ImageTask(const Job& job, Purpose purpose, Start start);

  ClassifierInfo info() const { return {model(), classes_, preprocessing_, first_label_.value_or(0)}; }
  /// The network as it is now, with this description.
  Classifier classifier(ClassifierInfo description) const;

  Metadata describe() const override { return model_metadata(info()); }
  std::string validation_digest() const override;
  data::Batch example(int64_t size) const override;
  Variable loss(const data::Batch& batch) override;
  int64_t terms(const data::Batch& batch) const override;
  std::function<Tensor()> count_accuracy() override;
  Evaluation evaluate() override;
  training::Scores telling(training::Scores scores) const override;

 private:
  int64_t default_batch_size() const override { return row_.traits.batch_size; }
  std::unique_ptr<nn::Module> make_network() const override;
  Digest digest_data() const override;
  std::string head() const override { return row_.traits.head; }

  std::shared_ptr<data::Images> synthetic_images(Purpose purpose) const;
  void choose_first_label(data::Images& images, bool scoring);
  void explain_import(Purpose purpose) const;
  void follow_weights();
  void follow_format(const data::Images& images);
  void follow_flags();
  void take_classes(const data::Images& images);
  void match_classes(const data::Images& images);
  /// `apart` is the validation data, or null.
  void use_data(const data::Images& images, const std::shared_ptr<data::Images>& apart, Purpose purpose);

  nn::ImageModel row_;
  std::vector<std::string> classes_;
  std::optional<int64_t> first_label_;  // in formats that store labels as numbers
  data::Preprocessing preprocessing_;
  std::shared_ptr<const data::Images> trained_, validated_;  // before any split
  Tensor class_weights_;
  std::vector<int64_t> class_terms_;  // the same in whole numbers, which add up exactly
  bool counts_right_ = false;
  Tensor accuracy_;  // of the last batch
};

}  // namespace spool::app

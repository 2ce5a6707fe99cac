// Classifying images.
#pragma once

#include <spool/apps/task.hpp>
#include <spool/data/images.hpp>
#include <spool/nn/models/image_models.hpp>

namespace spool::app {

class ImageTask : public Task {
 public:
  ImageTask(const Settings& settings, Start start);

  const std::vector<std::string>& classes() const { return classes_; }
  const data::Preprocessing& preprocessing() const { return preprocessing_; }
  /// (N, H, W, C) -> (N, classes), on the CPU.
  Tensor log_probabilities(const Tensor& images) const;

  data::Batch example(int64_t size) const override;
  Variable loss(const data::Batch& batch) override;
  Json evaluate() override;

 private:
  int64_t default_batch_size() const override { return kind_.cifar ? 128 : 32; }
  std::unique_ptr<nn::Module> make_network() const override;
  Metadata describe() const override;
  Digest digest_data() const override;
  std::string head() const override { return model() == "vgg16" ? "classifier.6" : "fc"; }

  Variable logits(const Tensor& images) const { return static_cast<nn::Layer&>(network())(images); }
  std::shared_ptr<data::Images> open(const std::string& path, data::Split split) const;
  void choose_first_label(data::Images& images, bool scoring);
  void follow_weights();
  void follow_flags();
  void take_classes(const data::Images& images);
  void use_data(const data::Images& images);

  nn::ImageModelKind kind_;
  std::vector<std::string> classes_;
  std::optional<int64_t> first_label_;  // in formats that store labels as numbers
  data::Preprocessing preprocessing_;
  std::shared_ptr<const data::Images> trained_, validated_;  // before any split
};

}  // namespace spool::app

// Private: what a network is to answer for each picture: a class, several labels, or a number.
#pragma once

#include <spool/data/images.hpp>
#include <spool/inference/model_file.hpp>

namespace spool::tasks {

/// Gives `info` the labels, or the mean and the deviation, of a training split whose classes are a table's cells.
void settle_answers(const data::Images& images, ClassifierInfo& info);

/// "photos: 556 images, with labels from train.csv, column 2; 3 labels: cat, dog, owl".
std::string summary_of(const data::Images& images, const ClassifierInfo& info);

/// Images with the targets that a model of this kind is trained on.
class Answered : public data::Dataset {
 public:
  Answered(std::shared_ptr<const data::Images> pictures, ClassifierInfo model);

  const std::shared_ptr<const data::Images> images;
  const ClassifierInfo info;

  /// Labels (N) as int64; or (N, outputs), with 1 for each label that applies, or with the standardised number.
  Tensor targets(const std::vector<int64_t>& indices) const;

  int64_t size() const override { return images->size(); }
  data::Sample sample(int64_t index, Random& random) const override;
  data::Batch finish(data::Batch batch) const override { return images->finish(std::move(batch)); }

 private:
  std::vector<std::vector<float>> rows_;  // for each distinct cell
};

}  // namespace spool::tasks

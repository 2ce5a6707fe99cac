// How well a classifier does on some images, and where it goes wrong.
#pragma once

#include <spool/apps/report/output.hpp>
#include <spool/data/images.hpp>

namespace spool::app {

/// What a classifier made of one image.
struct Grade {
  int64_t index, guess;
  int64_t ahead;            // the classes that it ranks before the right one
  float loss, probability;  // the second is the guess's
};

class Scorecard {
 public:
  Scorecard(const data::Images& images, ReviewSettings settings);

  /// From the results, (N, classes) on the CPU, for the images with these indices.
  std::vector<Grade> grade(const Tensor& log_probabilities, const std::vector<int64_t>& indices) const;
  /// Returns how many they are.
  int64_t add(const std::vector<Grade>& grades);
  /// With "accuracy", "top5" and "balanced_accuracy", which is the mean recall of the classes that have images.
  training::Scores scores() const;
  /// "per_class"; on request "classes" and "confusion", and "mistakes".
  Json review() const;

 private:
  struct Tally {
    int64_t samples = 0, right = 0, predicted = 0;

    double recall() const { return static_cast<double>(right) / static_cast<double>(samples); }
  };

  const data::Images& images_;
  ReviewSettings settings_;
  std::vector<Tally> by_class_;
  double samples_ = 0, loss_ = 0, first_ = 0, among_five_ = 0;
  std::vector<std::vector<int64_t>> confusion_;  // by label, then by guess
  std::vector<Grade> mistakes_;
};

void warn_of_unused_classes(const Json& review);
/// The recalls, the confusion matrix and the mistakes, as far as `review` has them, as lines that follow other text.
std::string review_text(const Json& review);

}  // namespace spool::app

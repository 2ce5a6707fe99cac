// How well a classifier does on some images, and where it goes wrong.
#pragma once

#include <spool/apps/output.hpp>
#include <spool/data/images.hpp>

namespace spool::app {

class Scorecard {
 public:
  Scorecard(const data::Images& images, const Settings& settings);

  /// What `add` needs to know of the results, (N, classes) on the CPU, for the images with these indices.
  Json grade(const Tensor& log_probabilities, const std::vector<int64_t>& indices) const;
  /// Returns how many images they are of.
  int64_t add(const Json& grades);
  /// "samples", "loss", "accuracy" and "top5"; on request "classes" and "confusion", and "mistakes".
  Json scores() const;

 private:
  struct Mistake {
    float loss;
    int64_t index, guess;
    float probability;  // of the guess
  };

  const data::Images& images_;
  const Settings& settings_;
  double samples_ = 0, loss_ = 0, first_ = 0, among_five_ = 0;
  std::vector<std::vector<int64_t>> confusion_;  // by label, then by guess
  std::vector<Mistake> mistakes_;                // the worst first
};

/// The confusion matrix and the mistakes, as far as `scores` has them, as lines that follow other text.
std::string review_text(const Json& scores);

}  // namespace spool::app

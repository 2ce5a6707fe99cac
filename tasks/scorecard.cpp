#include <spool/tasks/scorecard.hpp>

#include <spool/core/digest.hpp>
#include <spool/tasks/image_data.hpp>
#include <spool/training/together.hpp>

namespace spool::tasks {
namespace {

/// Images whose targets are their own indices, so that a result can be traced to its file.
class Traced : public data::Dataset {
 public:
  explicit Traced(data::DatasetPointer images) : images_(std::move(images)) {}

  int64_t size() const override { return images_->size(); }
  data::Sample sample(int64_t index, Random& random) const override {
    return {images_->sample(index, random).input, Tensor::from<int64_t>({}, {index})};
  }
  data::Batch finish(data::Batch batch) const override { return images_->finish(std::move(batch)); }

 private:
  data::DatasetPointer images_;
};

/// What a classifier made of one image.
struct Grade {
  int64_t index, guess;
  int64_t ahead;            // the classes that it ranks before the right one
  float loss, probability;  // the second is the guess's
};

/// Of equal scores, the lower class counts as the guess.
std::vector<Grade> grade(const data::Images& images, const Tensor& log_probabilities,
                         const std::vector<int64_t>& indices) {
  std::vector<Grade> grades;
  const int64_t classes = log_probabilities.shape()[1];
  const float* row = log_probabilities.data();
  for (const int64_t index : indices) {
    const float *right = row + images.label(index), *guess = std::max_element(row, row + classes);
    const int64_t ahead = std::count_if(row, right, [&](float score) { return score >= *right; }) +
                          std::count_if(right + 1, row + classes, [&](float score) { return score > *right; });
    grades.push_back({index, guess - row, ahead, -*right, std::exp(*guess)});
    row += classes;
  }
  return grades;
}

Evaluation sum_up(const data::Images& images, const std::vector<Grade>& grades, bool balanced) {
  Evaluation result;
  for (const std::string& name : images.classes()) result.classes.push_back({name});
  double loss = 0, first = 0, among_five = 0, recalls = 0, present = 0;
  for (const auto& [index, guess, ahead, own_loss, probability] : grades) {
    loss += own_loss;
    first += ahead == 0 ? 1 : 0;
    among_five += ahead < 5 ? 1 : 0;
    ++result.classes[images.label(index)].samples;
    ++result.classes[guess].predicted;
    if (ahead == 0) ++result.classes[guess].right;
    if (ahead > 0)
      result.mistakes.push_back(
          {without_secrets(images.place(index)), images.label(index), guess, own_loss, probability});
  }
  std::stable_sort(result.mistakes.begin(), result.mistakes.end(),
                   [](const Mistake& a, const Mistake& b) { return a.loss > b.loss; });
  for (const ClassScore& score : result.classes) {
    recalls += score.samples > 0 ? score.recall() : 0;
    present += score.samples > 0 ? 1 : 0;
  }
  const auto count = static_cast<double>(grades.size());
  result.scores = {std::ssize(grades), loss / count, {{"accuracy", first / count}, {"top5", among_five / count}}};
  result.scores.others.emplace(balanced ? result.scores.others.begin() : result.scores.others.end(),
                               "balanced_accuracy", recalls / present);
  return result;
}

/// Other pictures often have the same names, so the pixels of a few are added. It is "" if one of them cannot be read.
std::string digest_of(const data::Images& images) {
  Digest digest = names_digest(images);
  const int64_t looks = std::min<int64_t>(images.size(), 16);
  try {
    for (int64_t look = 0; look < looks; ++look) {
      Random unused;
      const Tensor pixels = images.sample(look * images.size() / looks, unused).input;
      digest.add({static_cast<const char*>(pixels.data<void>()), static_cast<size_t>(pixels.bytes())});
    }
  } catch (const data::BadSample&) {
    return "";
  }
  return digest.text();
}

}  // namespace

HeldOut scored_images(const std::shared_ptr<const data::Images>& images, const Selection& selection,
                      const ClassifierInfo& info, bool balanced) {
  const data::DatasetPointer samples = data::subset(std::make_shared<Traced>(images), selection.indices);
  const auto score = [=](const Scoring& scoring) {
    const Classifier classifier({std::shared_ptr<void>(), &static_cast<nn::Layer&>(scoring.network)}, info,
                                current_precision());
    data::Loader batches(samples, scoring.loader);
    std::vector<Grade> grades;
    while (batches.epoch() == 0) {  // it ends on all workers at once
      const auto grade_next = [&] {
        const data::Batch batch = batches.next().value_or(data::Batch());
        if (!batch.inputs.defined()) return std::vector<Grade>();
        scoring.after_batch(batches.batches_per_epoch(), batch.inputs.shape()[0]);
        return grade(*images, classifier.log_probabilities(batch.inputs), batch.targets.to_vector<int64_t>());
      };
      for (const std::vector<Grade>& some : training::together(scoring.workers, grade_next))
        grades.insert(grades.end(), some.begin(), some.end());
    }
    return sum_up(*images, grades, balanced);
  };
  return {samples, score, [images] { return digest_of(*images); }, selection.copies, selection.trained_on};
}

}  // namespace spool::tasks

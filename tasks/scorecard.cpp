#include <spool/tasks/scorecard.hpp>

#include <fmt/format.h>

#include <spool/core/digest.hpp>
#include <spool/tasks/image_data.hpp>
#include <spool/training/together.hpp>

namespace spool::tasks {
using Head = ClassifierInfo::Head;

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

/// Sums up what a model has made of some images, row by row.
class Scorecard {
 public:
  explicit Scorecard(const Answered& images)
      : images_(*images.images), info_(images.info), columns_(info_.classes.size()) {
    for (const std::string& name : info_.head != Head::value ? info_.classes : std::vector<std::string>())
      result_.classes.push_back({name});
  }

  /// Of equal scores, the lower class counts as the guess.
  void add_class(int64_t index, const float* logs) {
    const int64_t label = images_.label(index);
    const float *end = logs + info_.classes.size(), *right = logs + label, *guess = std::max_element(logs, end);
    const int64_t ahead = std::count_if(logs, right, [&](float score) { return score >= *right; }) +
                          std::count_if(right + 1, end, [&](float score) { return score > *right; });
    ++result_.classes[label].samples;
    ++result_.classes[guess - logs].predicted;
    result_.classes[label].right += ahead == 0 ? 1 : 0;
    among_five_ += ahead < 5 ? 1 : 0;
    add(ahead > 0,
        {"", label, guess - logs, -*right, std::exp(*guess), info_.classes[label], info_.classes[guess - logs], index});
  }

  void add_labels(int64_t index, const float* logits, const float* truths) {
    Mistake own{"", -1, -1, 0, 1, "", "", index};
    for (size_t i = 0; i < columns_.size(); ++i) {
      const bool applies = truths[i] > 0, said = logits[i] > 0;
      own.loss += (std::log1p(std::exp(-std::abs(logits[i]))) + (applies != said ? std::abs(logits[i]) : 0)) /
                  static_cast<float>(columns_.size());
      ClassScore& score = result_.classes[i];
      if (applies) ++score.samples, own.truth += (own.truth.empty() ? "" : "|") + score.name;
      if (said) ++score.predicted, own.answer += (own.answer.empty() ? "" : "|") + score.name;
      if (applies && said) ++score.right;
      columns_[i].emplace_back(logits[i], truths[i]);
    }
    for (std::string* list : {&own.truth, &own.answer}) *list = list->empty() ? "nothing" : *list;
    add(own.truth != own.answer, own);
  }

  void add_number(int64_t index, float output, float truth) {
    const auto text = [&](float standard) {
      return fmt::format("{:.5g}", standard * info_.value_deviation + info_.value_mean);
    };
    columns_[0].emplace_back(output, truth);
    add(output != truth, {"", -1, -1, (output - truth) * (output - truth), 1, text(truth), text(output), index});
  }

  Evaluation finish(bool balanced) {
    std::stable_sort(result_.mistakes.begin(), result_.mistakes.end(),
                     [](const Mistake& a, const Mistake& b) { return a.loss > b.loss; });
    result_.scores = {std::llround(count_), loss_ / count_,
                      info_.head == Head::value     ? number_scores()
                      : info_.head == Head::sigmoid ? label_scores()
                                                    : class_scores(balanced)};
    return std::move(result_);
  }

 private:
  using Others = decltype(training::Scores::others);
  using Column = std::vector<std::pair<float, float>>;  // outputs and truths

  void add(bool wrong, Mistake mistake) {
    ++count_;
    loss_ += mistake.loss;
    if (!wrong) return;
    mistake.file = without_secrets(images_.place(mistake.index));
    result_.mistakes.push_back(std::move(mistake));
  }

  Others class_scores(bool balanced) const {
    double right = 0, recalls = 0, present = 0;
    for (const ClassScore& score : result_.classes) {
      right += static_cast<double>(score.right);
      if (score.samples > 0) recalls += score.recall(), ++present;
    }
    Others scores{{"accuracy", right / count_}, {"top5", among_five_ / count_}};
    scores.emplace(balanced ? scores.begin() : scores.end(), "balanced_accuracy", recalls / present);
    return scores;
  }

  /// The mean of the precisions at the samples that have the label. Equal outputs share one threshold.
  static double average_precision(Column& column) {
    std::sort(column.rbegin(), column.rend());
    double found = 0, waiting = 0, sum = 0;
    for (size_t i = 0; i < column.size(); ++i) {
      waiting += column[i].second;
      if (i + 1 < column.size() && column[i + 1].first == column[i].first) continue;
      found += waiting;
      sum += std::exchange(waiting, 0) * found / static_cast<double>(i + 1);
    }
    return sum / found;
  }

  Others label_scores() {
    double precisions = 0, present = 0, right = 0, both = 0;
    for (size_t i = 0; i < columns_.size() && std::isfinite(loss_); ++i) {
      const ClassScore& score = result_.classes[i];
      if (score.samples > 0) precisions += average_precision(columns_[i]), ++present;
      right += static_cast<double>(score.right);
      both += static_cast<double>(score.samples + score.predicted);
    }
    return {{"mean_average_precision", precisions / std::max(present, 1.0)}, {"f1", 2 * right / std::max(both, 1.0)}};
  }

  Others number_scores() const {
    double mean = 0, spread = 0, errors = 0;
    for (const auto& [output, truth] : columns_[0]) mean += truth / count_, errors += std::abs(output - truth);
    for (const auto& [output, truth] : columns_[0]) spread += (truth - mean) * (truth - mean);
    return {{"r2", spread > 1e-12 ? 1 - loss_ / spread : 0},
            {"mean_absolute_error", errors / count_ * info_.value_deviation}};
  }

  const data::Images& images_;
  const ClassifierInfo& info_;
  Evaluation result_;
  std::vector<Column> columns_;
  double count_ = 0, loss_ = 0, among_five_ = 0;
};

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

void for_outputs(const std::shared_ptr<const Answered>& images, const std::vector<int64_t>& indices,
                 const Scoring& scoring, const std::function<Tensor(const Tensor&)>& outputs, const TakeOutputs& take) {
  const NoRecord no_record;
  data::Loader batches(data::subset(std::make_shared<Traced>(images->images), indices), scoring.loader);
  while (batches.epoch() == 0) {  // it ends on all workers at once
    std::vector<int64_t> own;
    const auto rows = training::together(scoring.workers, [&] {
      const data::Batch batch = batches.next().value_or(data::Batch());
      if (!batch.inputs.defined()) return std::vector<float>();
      scoring.after_batch(batches.batches_per_epoch(), batch.inputs.shape()[0]);
      own = batch.targets.to_vector<int64_t>();
      return outputs(batch.inputs).to(DType::float32).to_vector<float>();
    });
    const auto which = training::together(scoring.workers, [&] { return own; });
    const DeviceScope here(Device::cpu());
    for (size_t i = 0; i < rows.size(); ++i) {
      if (const int64_t count = std::ssize(which[i]); count > 0)
        take(Tensor::from({count, std::ssize(rows[i]) / count}, rows[i]), which[i]);
    }
  }
}

Evaluation judge(const Answered& images, bool balanced, const std::function<void(const TakeOutputs&)>& produce) {
  const Head head = images.info.head;
  Scorecard card(images);
  produce([&](const Tensor& outputs, const std::vector<int64_t>& indices) {
    detail::require(outputs.shape()[1] == images.info.outputs(), images.info.model, "it gives ", outputs.shape()[1],
                    " numbers for an image, but there are ", images.info.classes.size(), " classes.");
    const bool one_class = head != Head::sigmoid && head != Head::value;
    const Tensor rows = one_class ? log_softmax(head == Head::one_logit ? pad(outputs, 1, 1, 0) : outputs) : outputs,
                 targets = images.targets(indices);
    for (int64_t i = 0, width = rows.shape()[1]; i < std::ssize(indices); ++i) {
      if (one_class) card.add_class(indices[i], rows.data() + i * width);
      if (head == Head::sigmoid) card.add_labels(indices[i], rows.data() + i * width, targets.data() + i * width);
      if (head == Head::value) card.add_number(indices[i], rows.data()[i], targets.data()[i]);
    }
  });
  return card.finish(balanced);
}

HeldOut scored_images(const ImageSet& set, bool balanced) {
  const auto score = [=](const Scoring& scoring) {
    scoring.network.eval();
    const auto outputs = [&](const Tensor& batch) { return static_cast<nn::Layer&>(scoring.network)(batch).value(); };
    return judge(*set.images, balanced, [&](const TakeOutputs& take) {
      for_outputs(set.images, set.selection.indices, scoring, outputs, take);
    });
  };
  return {data::subset(set.images, set.selection.indices), score,
          [images = set.images->images] { return digest_of(*images); }, std::ssize(set.selection.copies),
          set.selection.trained_on};
}

}  // namespace spool::tasks

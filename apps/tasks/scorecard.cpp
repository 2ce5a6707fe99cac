#include <spool/apps/tasks/scorecard.hpp>

#include <fmt/format.h>

#include <cmath>

namespace spool::app {
namespace {

constexpr size_t listed_lines = 20, widest_matrix = 20, most_matrix_classes = 5000;

using Matrix = std::vector<std::vector<int64_t>>;

std::string matrix_text(const Matrix& counts, const std::vector<std::string>& classes) {
  size_t width = 4;
  for (const auto& row : counts)
    width = std::max(width, std::to_string(*std::max_element(row.begin(), row.end())).size() + 2);
  std::string text = "\n\nrows are labels, and columns predictions:\n  ";
  for (size_t column = 0; column < counts.size(); ++column) text += fmt::format("{:>{}}", column, width);
  for (size_t row = 0; row < counts.size(); ++row) {
    text += fmt::format("\n{:>2}", row);
    for (const int64_t count : counts[row]) text += fmt::format("{:>{}}", count, width);
    text += "  " + printable(classes[row]);
  }
  return text;
}

std::string largest_cells_text(const Matrix& counts, const std::vector<std::string>& classes) {
  std::vector<std::tuple<int64_t, size_t, size_t>> cells;
  for (size_t row = 0; row < counts.size(); ++row) {
    for (size_t column = 0; column < counts.size(); ++column) {
      if (row != column && counts[row][column] > 0) cells.emplace_back(-counts[row][column], row, column);
    }
  }
  std::sort(cells.begin(), cells.end());
  cells.resize(std::min(cells.size(), listed_lines));
  std::string text = "\n\nthe commonest confusions (--json has the whole matrix):";
  for (const auto& [count, row, column] : cells)
    text += fmt::format("\n{:>7}  {} taken for {}", -count, printable(classes[row]), printable(classes[column]));
  return text;
}

std::string recall_text(std::vector<Json> rows) {
  const bool many = rows.size() > listed_lines;
  if (many)
    std::stable_sort(rows.begin(), rows.end(), [](const Json& a, const Json& b) { return a["recall"] < b["recall"]; });
  rows.resize(many ? listed_lines / 2 : rows.size());
  std::string text = fmt::format("\n\n recall  samples  {}", many ? "the worst classes (--json has all)" : "class");
  for (const Json& row : rows)
    text += fmt::format("\n{:6.1f}%{:>9}  {}", 100 * row["recall"].get<double>(), with_commas(row["samples"]),
                        printable(row["class"].get<std::string>()));
  return text;
}

}  // namespace

Scorecard::Scorecard(const data::Images& images, ReviewSettings settings)
    : images_(images), settings_(settings), by_class_(images.classes().size()) {
  if (!settings.confusion) return;
  const size_t classes = images.classes().size();
  if (classes > most_matrix_classes)
    throw Error(
        fmt::format("--confusion takes up to {} classes, not {}. Use --mistakes.", most_matrix_classes, classes));
  confusion_.assign(classes, std::vector<int64_t>(classes));
}

std::vector<Grade> Scorecard::grade(const Tensor& log_probabilities, const std::vector<int64_t>& indices) const {
  std::vector<Grade> grades;
  const int64_t classes = log_probabilities.shape()[1];
  const float* row = log_probabilities.data();
  for (const int64_t index : indices) {
    // Of equal scores, the lower class counts as the guess.
    const float *right = row + images_.label(index), *guess = std::max_element(row, row + classes);
    const int64_t ahead = std::count_if(row, right, [&](float score) { return score >= *right; }) +
                          std::count_if(right + 1, row + classes, [&](float score) { return score > *right; });
    grades.push_back(
        {.index = index, .guess = guess - row, .ahead = ahead, .loss = -*right, .probability = std::exp(*guess)});
    row += classes;
  }
  return grades;
}

int64_t Scorecard::add(const std::vector<Grade>& grades) {
  for (const Grade& grade : grades) {
    ++samples_;
    loss_ += grade.loss;
    first_ += grade.ahead == 0 ? 1 : 0;
    among_five_ += grade.ahead < 5 ? 1 : 0;
    if (settings_.confusion) ++confusion_[images_.label(grade.index)][grade.guess];
    ++by_class_[images_.label(grade.index)].samples;
    ++by_class_[grade.guess].predicted;
    if (grade.ahead == 0) ++by_class_[grade.guess].right;
    if (grade.ahead > 0 && settings_.mistakes > 0) mistakes_.push_back(grade);
  }
  return std::ssize(grades);
}

training::Scores Scorecard::scores() const {
  if (samples_ == 0) throw Error("none of the validation images could be read.");
  double recalls = 0, classes = 0;
  for (const Tally& tally : by_class_) {
    if (tally.samples == 0) continue;
    recalls += tally.recall();
    ++classes;
  }
  return {
      static_cast<int64_t>(samples_),
      loss_ / samples_,
      {{"accuracy", first_ / samples_}, {"top5", among_five_ / samples_}, {"balanced_accuracy", recalls / classes}}};
}

Json Scorecard::review() const {
  const std::vector<std::string>& classes = images_.classes();
  Json review{{"per_class", Json::array()}};
  for (size_t label = 0; label < classes.size(); ++label) {
    if (const Tally& tally = by_class_[label]; tally.samples > 0)
      review["per_class"].push_back({{"class", classes[label]},
                                     {"samples", tally.samples},
                                     {"predicted", tally.predicted},
                                     {"recall", tally.recall()}});
  }
  if (settings_.confusion) review.update({{"classes", classes}, {"confusion", confusion_}});
  if (settings_.mistakes == 0) return review;
  std::vector<Grade> worst = mistakes_;
  std::stable_sort(worst.begin(), worst.end(), [](const Grade& a, const Grade& b) { return a.loss > b.loss; });
  worst.resize(std::min(std::ssize(worst), settings_.mistakes));
  review["mistakes"] = Json::array();
  for (const auto& [index, guess, ahead, loss, probability] : worst) {
    review["mistakes"].push_back({{"file", without_secrets(images_.place(index))},
                                  {"label", classes[images_.label(index)]},
                                  {"predicted", classes[guess]},
                                  {"probability", probability},
                                  {"loss", loss}});
  }
  return review;
}

void warn_of_unused_classes(const Json& review) {
  Words unused;
  for (const Json& row : review.value("per_class", Json::array())) {
    if (row["predicted"] == 0) unused.push_back(row["class"]);
  }
  if (!unused.empty())
    note(fmt::format("warning: classes that are never predicted ({}): {}", with_commas(std::ssize(unused)),
                     first_few(unused, 5)));
}

std::string review_text(const Json& review) {
  std::string text = review.contains("per_class") ? recall_text(review["per_class"]) : "";
  if (review.contains("confusion"))
    text += (review["classes"].size() <= widest_matrix ? matrix_text : largest_cells_text)(review["confusion"],
                                                                                           review["classes"]);
  if (!review.contains("mistakes")) return text;
  text += review["mistakes"].empty() ? "\n\nno mistakes" : "\n\nthe worst mistakes:";
  for (const Json& mistake : review["mistakes"]) {
    const auto word = [&](const char* key) { return printable(mistake[key].get<std::string>()); };
    text += fmt::format("\n  {}: {} taken for {} ({:.1f}%)", word("file"), word("label"), word("predicted"),
                        100 * mistake["probability"].get<double>());
  }
  return text;
}

}  // namespace spool::app

#include <spool/apps/tasks/scorecard.hpp>

#include <fmt/format.h>

#include <cmath>

namespace spool::app {
namespace {

constexpr size_t listed_mistakes = 20, widest_matrix = 20, most_matrix_classes = 5000;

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
  cells.resize(std::min(cells.size(), listed_mistakes));
  std::string text = "\n\nthe commonest confusions (--json has the whole matrix):";
  for (const auto& [count, row, column] : cells)
    text += fmt::format("\n{:>7}  {} taken for {}", -count, printable(classes[row]), printable(classes[column]));
  return text;
}

}  // namespace

Scorecard::Scorecard(const data::Images& images, ReviewSettings settings) : images_(images), settings_(settings) {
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
    if (grade.ahead > 0) mistakes_.push_back(grade);
  }
  std::stable_sort(mistakes_.begin(), mistakes_.end(), [](const Grade& a, const Grade& b) { return a.loss > b.loss; });
  mistakes_.resize(std::min(mistakes_.size(), listed_mistakes));
  return std::ssize(grades);
}

training::Scores Scorecard::scores() const {
  if (samples_ == 0) throw Error("none of the validation images could be read.");
  return {static_cast<int64_t>(samples_),
          loss_ / samples_,
          {{"accuracy", first_ / samples_}, {"top5", among_five_ / samples_}}};
}

Json Scorecard::review() const {
  const std::vector<std::string>& classes = images_.classes();
  Json review = Json::object();
  if (settings_.confusion) review.update({{"classes", classes}, {"confusion", confusion_}});
  if (!settings_.mistakes) return review;
  review["mistakes"] = Json::array();
  for (const auto& [index, guess, ahead, loss, probability] : mistakes_) {
    review["mistakes"].push_back({{"file", without_secrets(images_.place(index))},
                                  {"label", classes[images_.label(index)]},
                                  {"predicted", classes[guess]},
                                  {"probability", probability},
                                  {"loss", loss}});
  }
  return review;
}

std::string review_text(const Json& review) {
  std::string text;
  if (review.contains("confusion"))
    text = (review["classes"].size() <= widest_matrix ? matrix_text : largest_cells_text)(review["confusion"],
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

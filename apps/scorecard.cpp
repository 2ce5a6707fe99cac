#include <spool/apps/scorecard.hpp>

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
    text += "  " + classes[row];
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
    text += fmt::format("\n{:>7}  {} taken for {}", -count, classes[row], classes[column]);
  return text;
}

}  // namespace

Scorecard::Scorecard(const data::Images& images, const Settings& settings) : images_(images), settings_(settings) {
  if (!settings.confusion) return;
  const size_t classes = images.classes().size();
  if (classes > most_matrix_classes)
    throw Error(
        fmt::format("--confusion takes up to {} classes, not {}. Use --mistakes.", most_matrix_classes, classes));
  confusion_.assign(classes, std::vector<int64_t>(classes));
}

Json Scorecard::grade(const Tensor& log_probabilities, const std::vector<int64_t>& indices) const {
  Json grades = Json::array();
  const int64_t classes = log_probabilities.shape()[1];
  const float* row = log_probabilities.data();
  for (const int64_t index : indices) {
    // Of equal scores, the lower class counts as the guess.
    const float *right = row + images_.label(index), *guess = std::max_element(row, row + classes);
    const int64_t ahead = std::count_if(row, right, [&](float score) { return score >= *right; }) +
                          std::count_if(right + 1, row + classes, [&](float score) { return score > *right; });
    grades.push_back(std::tuple(index, -*right, ahead, guess - row, std::exp(*guess)));
    row += classes;
  }
  return grades;
}

int64_t Scorecard::add(const Json& grades) {
  for (const Json& grade : grades) {
    const auto [index, loss, ahead, guess, probability] =
        grade.get<std::tuple<int64_t, float, int64_t, int64_t, float>>();

    ++samples_;
    loss_ += loss;
    first_ += ahead == 0 ? 1 : 0;
    among_five_ += ahead < 5 ? 1 : 0;
    if (settings_.confusion) ++confusion_[images_.label(index)][guess];
    if (ahead > 0) mistakes_.push_back({loss, index, guess, probability});
  }
  std::stable_sort(mistakes_.begin(), mistakes_.end(),
                   [](const Mistake& a, const Mistake& b) { return a.loss > b.loss; });
  mistakes_.resize(std::min(mistakes_.size(), listed_mistakes));
  return std::ssize(grades);
}

Json Scorecard::scores() const {
  if (samples_ == 0) throw Error("none of the validation images could be read.");
  const std::vector<std::string>& classes = images_.classes();
  Json scores{{"samples", static_cast<int64_t>(samples_)},
              {"loss", loss_ / samples_},
              {"accuracy", first_ / samples_},
              {"top5", among_five_ / samples_}};
  if (settings_.confusion) scores.update({{"classes", classes}, {"confusion", confusion_}});
  if (!settings_.mistakes) return scores;
  scores["mistakes"] = Json::array();
  for (const auto& [loss, index, guess, probability] : mistakes_) {
    scores["mistakes"].push_back({{"file", detail::without_secrets(images_.place(index))},
                                  {"label", classes[images_.label(index)]},
                                  {"predicted", classes[guess]},
                                  {"probability", probability},
                                  {"loss", loss}});
  }
  return scores;
}

std::string review_text(const Json& scores) {
  std::string text;
  if (scores.contains("confusion"))
    text = (scores["classes"].size() <= widest_matrix ? matrix_text : largest_cells_text)(scores["confusion"],
                                                                                          scores["classes"]);
  if (!scores.contains("mistakes")) return text;
  text += scores["mistakes"].empty() ? "\n\nno mistakes" : "\n\nthe worst mistakes:";
  for (const Json& mistake : scores["mistakes"]) {
    const auto word = [&](const char* key) { return mistake[key].get<std::string>(); };
    text += fmt::format("\n  {}: {} taken for {} ({:.1f}%)", word("file"), word("label"), word("predicted"),
                        100 * mistake["probability"].get<double>());
  }
  return text;
}

}  // namespace spool::app

#include <spool/apps/report/scores.hpp>

#include <fmt/format.h>

namespace spool::app {
namespace {

constexpr size_t listed_lines = 20, widest_matrix = 20, most_matrix_classes = 5000;
using Matrix = std::vector<std::vector<int64_t>>;

std::string matrix_text(const Matrix& counts, const Words& classes) {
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

std::string largest_cells_text(const Matrix& counts, const Words& classes) {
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

}  // namespace

void add_scores(const tasks::Evaluation& evaluation, int64_t copies, const std::string& prefix, Json& result) {
  result[prefix + "samples"] = evaluation.scores.samples;
  result[prefix + "loss"] = evaluation.scores.loss;
  for (const auto& [name, value] : evaluation.scores.others) result[prefix + name] = value;
  result[prefix + "copies"] = copies;
  for (const tasks::ClassScore& score : evaluation.classes) {
    if (score.samples > 0)
      result[prefix + "per_class"].push_back({{"class", score.name},
                                              {"samples", score.samples},
                                              {"predicted", score.predicted},
                                              {"recall", score.recall()}});
  }
}

std::string recall_text(const tasks::Evaluation& evaluation) {
  std::vector<tasks::ClassScore> rows = evaluation.classes;
  std::erase_if(rows, [](const tasks::ClassScore& score) { return score.samples == 0; });
  if (rows.empty()) return "";
  const bool many = rows.size() > listed_lines;
  if (many)
    std::stable_sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.recall() < b.recall(); });
  rows.resize(many ? listed_lines / 2 : rows.size());
  std::string text = fmt::format("\n\n recall  samples  {}", many ? "the worst classes (--json has all)" : "class");
  for (const tasks::ClassScore& row : rows)
    text += fmt::format("\n{:6.1f}%{:>9}  {}", 100 * row.recall(), with_commas(row.samples), printable(row.name));
  return text;
}

void add_confusion(const tasks::Evaluation& evaluation, Json& result, std::string& text) {
  const size_t count = evaluation.classes.size();
  if (std::none_of(evaluation.scores.others.begin(), evaluation.scores.others.end(),
                   [](const auto& score) { return score.first == "accuracy"; }))
    throw Error("--confusion is for a model that gives each image one class. Use --mistakes.");
  if (count > most_matrix_classes)
    throw Error(fmt::format("--confusion takes up to {} classes, not {}. Use --mistakes.", most_matrix_classes, count));
  Words classes;
  Matrix counts(count, std::vector<int64_t>(count));
  for (size_t label = 0; label < count; ++label) {
    classes.push_back(evaluation.classes[label].name);
    counts[label][label] = evaluation.classes[label].right;
  }
  for (const tasks::Mistake& mistake : evaluation.mistakes) ++counts[mistake.label][mistake.guess];
  result.update({{"classes", classes}, {"confusion", counts}});
  text += (count <= widest_matrix ? matrix_text : largest_cells_text)(counts, classes);
}

void add_mistakes(const tasks::Evaluation& evaluation, int64_t most, Json& result, std::string& text) {
  result["mistakes"] = Json::array();
  text += evaluation.mistakes.empty() ? "\n\nno mistakes" : "\n\nthe worst mistakes:";
  for (int64_t i = 0; i < std::min(most, std::ssize(evaluation.mistakes)); ++i) {
    const tasks::Mistake& mistake = evaluation.mistakes[i];
    const std::string &label = mistake.truth, &guess = mistake.answer;
    result["mistakes"].push_back({{"file", mistake.file},
                                  {"label", label},
                                  {"predicted", guess},
                                  {"probability", mistake.probability},
                                  {"loss", mistake.loss}});
    text += fmt::format("\n  {}: {} taken for {}", printable(mistake.file), printable(label), printable(guess));
    if (mistake.label < 0) result["mistakes"].back().erase("probability");
    if (mistake.label >= 0) text += fmt::format(" ({:.1f}%)", 100 * mistake.probability);
  }
}

}  // namespace spool::app

#include <spool/tasks/image_targets.hpp>

#include <cmath>
#include <set>
#include <spool/core/wording.hpp>
#include <spool/data/text/characters.hpp>

namespace spool::tasks {

using Head = ClassifierInfo::Head;
using Cells = std::vector<std::string>;

namespace {

/// Labels stand between bars, semicolons or commas. If no cell has those, they stand between spaces.
std::vector<Cells> lists_in(const Cells& cells, const Cells& known = {}) {
  const auto has_mark = [](const std::string& cell) {
    return cell != "|" && cell.find_first_of("|;,") != std::string::npos;  // a lone bar stands for an empty cell
  };
  const char* marks = std::any_of(cells.begin(), cells.end(), has_mark) ? "|;," : "| ";
  std::vector<Cells> lists;
  for (const std::string& cell : cells) {
    Cells& list = lists.emplace_back();
    for (size_t at = 0, end = 0; at < cell.size(); at = end + 1) {
      end = std::count(known.begin(), known.end(), cell) > 0 ? cell.size()
                                                             : std::min(cell.find_first_of(marks, at), cell.size());
      if (const std::string label(data::trimmed(cell.substr(at, end - at))); !label.empty()) list.push_back(label);
    }
  }
  return lists;
}

/// A comma is a decimal point if it is followed by other than three digits in any cell. Else it sets off thousands.
std::vector<double> numbers_in(const data::Images& images) {
  const Cells& cells = images.classes();
  const bool decimal_comma = std::any_of(cells.begin(), cells.end(), [](const std::string& cell) {
    return cell.find(',') != std::string::npos &&
           (cell.starts_with("0,") ||
            std::min(cell.find_first_of(".,", cell.find(',') + 1), cell.size()) - cell.find(',') != 4);
  });
  std::vector<double> numbers;
  for (std::string cell : cells) {
    std::erase(cell, decimal_comma ? '.' : ',');
    std::replace(cell.begin(), cell.end(), ',', '.');
    char* end = nullptr;
    numbers.push_back(std::strtod(cell.c_str(), &end));
    detail::require(*end == 0 && std::abs(numbers.back()) < 1e30, images.path(), "a regression needs numbers, but ",
                    images.labelling(), " has '", printable(cells[numbers.size() - 1]),
                    "'. Mend that, or choose the file's and the number's column with ", wording::option("columns"),
                    ".");
  }
  return numbers;
}

}  // namespace

void settle_answers(const data::Images& images, ClassifierInfo& info) {
  if (info.head == Head::sigmoid) {
    std::map<std::string, std::string> labels;  // in any letter case, under the spelling that comes first
    for (const Cells& list : lists_in(images.classes())) {
      for (const std::string& label : list) labels.emplace(data::normalize_text(label), label);
    }
    detail::require(!labels.empty(), images.path(), "none of its images has a label, so there is nothing to learn.");
    info.classes.clear();
    for (const auto& [key, label] : labels) info.classes.push_back(label);
    return;
  }
  const std::vector<double> numbers = numbers_in(images);
  const auto count = static_cast<double>(images.size());
  double mean = 0, variance = 0;
  for (int64_t i = 0; i < images.size(); ++i) mean += numbers[images.label(i)] / count;
  for (int64_t i = 0; i < images.size(); ++i) variance += std::pow(numbers[images.label(i)] - mean, 2) / count;
  detail::require(numbers.size() > 1 && variance > 0, images.path(),
                  "all its images have the same number, so there is nothing to learn.");
  info.classes = {"value"};
  info.value_mean = mean;
  info.value_deviation = std::sqrt(variance);
}

std::string summary_of(const data::Images& images, const ClassifierInfo& info) {
  return printable(without_secrets(
      detail::text(images.path(), ": ", wording::with_commas(images.size()), " images, with ",
                   info.head == Head::value ? "numbers" : "labels", " from ", images.labelling(),
                   info.head == Head::value
                       ? ""
                       : detail::text("; ", info.classes.size(), " labels: ", wording::first_few(info.classes, 10)))));
}

Answered::Answered(std::shared_ptr<const data::Images> pictures, ClassifierInfo model)
    : images(std::move(pictures)), info(std::move(model)) {
  for (const double number : info.head == Head::value ? numbers_in(*images) : std::vector<double>())
    rows_.push_back({static_cast<float>((number - info.value_mean) / info.value_deviation)});
  if (info.head != Head::sigmoid) return;
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < info.classes.size(); ++i) places.emplace(data::normalize_text(info.classes[i]), i);
  for (const Cells& list : lists_in(images->classes(), info.classes)) {
    std::vector<float>& row = rows_.emplace_back(info.classes.size());
    for (const std::string& label : list) {
      const auto place = places.find(data::normalize_text(label));
      detail::require(place != places.end(), images->path(), "the label '", printable(label),
                      "' is not among the model's (", wording::first_few(info.classes), "). Rename it, or remove it.");
      row[place->second] = 1;
    }
  }
}

Tensor Answered::targets(const std::vector<int64_t>& indices) const {
  std::vector<int64_t> labels;
  std::vector<float> rows;
  for (const int64_t index : indices) {
    labels.push_back(images->label(index));
    if (!rows_.empty()) rows.insert(rows.end(), rows_[labels.back()].begin(), rows_[labels.back()].end());
  }
  return rows_.empty() ? Tensor::from({std::ssize(labels)}, labels)
                       : Tensor::from({std::ssize(labels), info.outputs()}, rows);
}

data::Sample Answered::sample(int64_t index, Random& random) const {
  data::Sample own = images->sample(index, random);
  if (!rows_.empty()) own.target = targets({index}).reshape({-1});
  return own;
}

}  // namespace spool::tasks

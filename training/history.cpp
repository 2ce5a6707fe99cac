#include <spool/training/history.hpp>

#include <fmt/format.h>

#include <spool/core/io/file.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/training/observers/metrics.hpp>

namespace spool::training {

std::string to_string(const Scores& scores) {
  std::string text = fmt::format("loss {:.4f}", scores.loss);
  for (const auto& [name, value] : scores.others) {
    if (name == "top5" && value == 1) continue;  // as it always is with up to five classes
    text += name == "accuracy" || name == "top5" || name == "f1" ? fmt::format("  {} {:.2f}%", name, 100 * value)
            : name == "balanced_accuracy"           ? fmt::format("  balanced accuracy {:.2f}%", 100 * value)
            : name == "mean_average_precision"      ? fmt::format("  mean average precision {:.2f}%", 100 * value)
            : name == "mean_absolute_error"         ? fmt::format("  mean absolute error {:.4g}", value)
            : name == "sacrebleu" || name == "chrf" ? fmt::format("  {} {:.2f}", name, value)
                                                    : fmt::format("  {} {:.4g}", name, value);
  }
  return text;
}

std::optional<double> Record::find(const std::string& name) const {
  const auto found = std::find_if(figures.begin(), figures.end(), [&](const auto& one) { return one.first == name; });
  return found != figures.end() ? std::optional(found->second) : std::nullopt;
}

std::string History::main_score() const {
  const auto last = std::find_if(records.rbegin(), records.rend(),
                                 [](const Record& one) { return one.find("val_loss").has_value(); });
  if (last == records.rend()) return "";
  for (const auto& [key, value] : last->figures) {
    if (key.starts_with("val_") && key != "val_loss") return key;
  }
  return "val_loss";
}

const Record* History::best() const {
  // The last validation names the best step. That is trusted over the scores, since earlier ones may be of other data.
  std::optional<double> chosen;
  for (const Record& record : records) chosen = record.find("val_loss") ? record.find("best_step") : chosen;
  for (const Record& record : records) {
    if (chosen && record.find("step") == chosen && record.find("val_loss")) return &record;
  }
  const std::string score = main_score();
  const auto merit = [&](const Record& record) {
    return std::pair(score == "val_loss" ? 0 : record.find(score).value_or(-INFINITY),
                     -record.find("val_loss").value_or(INFINITY));
  };
  const auto worse = [&](const Record& a, const Record& b) { return merit(a) < merit(b); };
  return score.empty() ? nullptr : &*std::max_element(records.begin(), records.end(), worse);
}

History read_history(const std::string& folder) {
  const std::string path = join_path(folder, RunFolder::metrics);
  const std::optional<int64_t> size = file_system(path).size(path);
  detail::require(size >= 0, folder, "it has no ", RunFolder::metrics, ". Give the folder of a run.");
  detail::require(size <= int64_t{1} << 30, path, "it has over 1 GiB, which is the limit for metrics.");
  return detail::history_of(without_secrets(folder),
                            detail::parse_records(detail::InputFile(path).read_up_to(0, *size), INT64_MAX));
}

}  // namespace spool::training

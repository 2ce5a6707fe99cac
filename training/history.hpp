// A run's metrics, read back and drawn.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace spool::training {

/// A line of metrics.jsonl: "step", "epoch" and other figures, in the file's order.
struct Record {
  std::vector<std::pair<std::string, double>> figures;

  std::optional<double> find(const std::string& name) const;
};

struct History {
  std::string name;
  std::vector<Record> records = {};

  /// The score that chooses the best weights, such as "val_accuracy"; or "" if there was no validation.
  std::string main_score() const;
  /// The validation that did best, or null.
  const Record* best() const;
};

/// From a run's folder. Damaged lines are passed over.
History read_history(const std::string& folder);

/// An SVG picture of the losses, the scores and the learning rates. Several runs are laid over each other.
std::string draw_curves(const std::vector<History>& runs);
/// What such a picture has in its first 512 bytes, and one from elsewhere has not.
constexpr const char* curves_mark =
    "font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n";

}  // namespace spool::training

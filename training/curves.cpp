// curves.svg: a panel for the loss, and one for each validation score.
#include <fmt/format.h>

#include <cmath>
#include <spool/training/observers/metrics.hpp>
#include <utility>

namespace spool::detail {
namespace {

constexpr int panel_width = 480, panel_height = 340;
constexpr int plot_left = 60, plot_right = 450, plot_top = 44, plot_bottom = 290;

struct Curve {
  std::string key;
  const char *label, *colour;
  double scale = 1;
  std::vector<std::pair<double, double>> points = {};
};

/// From one round number to another, in ticks of 1, 2 or 5 times a power of ten.
struct Scale {
  double low, high, tick;

  Scale(double least, double most, double finest) {
    const double rough = std::max((most - least) / 5, finest), power = std::pow(10, std::floor(std::log10(rough)));
    tick = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    low = std::floor(least / tick) * tick;
    high = std::max(std::ceil(most / tick) * tick, low + tick);
  }
  double at(double value, double from, double to) const { return from + (value - low) / (high - low) * (to - from); }
  std::vector<double> ticks() const {
    std::vector<double> all(std::lround((high - low) / tick) + 1);
    for (size_t i = 0; i < all.size(); ++i) all[i] = low + static_cast<double>(i) * tick;
    return all;
  }
};

std::string label_at(double x, double y, const char* anchor, const std::string& text, const char* colour = "#444") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' fill='{}'>{}</text>\n", x, y, anchor, colour, text);
}

/// "" if the records have none of the curves.
std::string draw_panel(const std::vector<Json>& records, const std::string& title, std::vector<Curve> curves) {
  double last_step = 0;
  double lowest = 0;
  double highest = 0;
  for (const Json& record : records) {
    last_step = std::max<double>(last_step, record["step"]);
    for (Curve& curve : curves) {
      if (!record.contains(curve.key)) continue;
      const double value = std::clamp(curve.scale * record[curve.key].get<double>(), -1e300, 1e300);
      lowest = std::min(lowest, value);
      highest = std::max(highest, curve.points.emplace_back(record["step"], value).second);
    }
  }
  std::erase_if(curves, [](const Curve& curve) { return curve.points.empty(); });
  if (curves.empty()) return "";

  const Scale across(0, last_step, 1), up(lowest, highest, 1e-6);
  std::string svg = fmt::format("<text x='{}' y='28' font-size='15' font-weight='bold'>{}</text>\n", plot_left, title);
  for (const double value : up.ticks()) {
    const double y = up.at(value, plot_bottom, plot_top);
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", plot_left, y, plot_right) +
           label_at(plot_left - 8, y + 4, "end", fmt::format("{:.4g}", value));
  }
  for (const double step : across.ticks())
    svg += label_at(across.at(step, plot_left, plot_right), plot_bottom + 18, "middle",
                    fmt::format("{}", fmt::group_digits(std::llround(step))));
  svg += label_at((plot_left + plot_right) / 2.0, plot_bottom + 38, "middle", "step");

  double legend = plot_right - 80.0 * static_cast<double>(curves.size());
  for (const Curve& curve : curves) {
    std::string line;
    for (const auto& [step, value] : curve.points) {
      const double x = across.at(step, plot_left, plot_right), y = up.at(value, plot_bottom, plot_top);
      line += fmt::format("{:.1f},{:.1f} ", x, y);
      if (curve.points.size() <= 40)
        svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.5' fill='{}'/>\n", x, y, curve.colour);
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='1.5'/>\n", line, curve.colour) +
           label_at(legend += 80, 28, "end", curve.label, curve.colour);
  }
  return svg;
}

/// Those of the latest validation, whose names the trainer has checked. The top-5 accuracy is left out.
std::vector<std::string> score_names(const std::vector<Json>& records) {
  const auto latest =
      std::find_if(records.rbegin(), records.rend(), [](const Json& record) { return record.contains("val_loss"); });
  std::vector<std::string> names;
  if (latest == records.rend()) return names;
  for (const auto& [key, value] : latest->items()) {
    const bool markup = key.find_first_of("<>&") != std::string::npos;  // from a file that someone has edited
    if (key.starts_with("val_") && key != "val_loss" && key != "val_top5" && !markup) names.push_back(key.substr(4));
  }
  return names;
}

}  // namespace

std::string draw_curves(const std::vector<Json>& records) {
  constexpr const char *blue = "#1f66b0", *orange = "#d4600a", *green = "#2a7f3f";
  std::string panels;
  int width = 0;
  std::vector<std::string> drawn{
      draw_panel(records, "Loss", {{"loss", "training", blue}, {"val_loss", "validation", orange}})};
  for (const std::string& name : score_names(records)) {
    const std::string title = name == "accuracy" ? "Accuracy, %" : name == "bleu" ? "BLEU" : name;
    if (name == "accuracy") {
      drawn.push_back(
          draw_panel(records, title,
                     {{"val_accuracy", "validation", orange, 100}, {"val_balanced_accuracy", "balanced", green, 100}}));
    } else if (name != "balanced_accuracy") {
      drawn.push_back(draw_panel(records, title, {{"val_" + name, "validation", orange}}));
    }
  }
  for (const std::string& panel : drawn) {
    if (!panel.empty())
      panels +=
          fmt::format("<g transform='translate({} 0)'>\n{}</g>\n", std::exchange(width, width + panel_width), panel);
  }
  return fmt::format("<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' {}{}</svg>\n",
                     std::max(width, panel_width), panel_height, curves_mark, panels);
}

}  // namespace spool::detail

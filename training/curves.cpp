// The curves of runs as SVG. One run's have a colour for each figure; several runs have a colour each.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <spool/core/error.hpp>
#include <spool/training/observers/metrics.hpp>
#include <utility>

namespace spool::training {
namespace {

constexpr int panel_width = 480, panel_height = 340, line_height = 18;
constexpr int plot_left = 60, plot_right = 450, plot_top = 54, plot_bottom = 290;
constexpr std::array colours{"#1f66b0", "#d4600a", "#2a7f3f", "#a03090", "#7a5a20", "#c02030", "#108890", "#555555"};

struct Point {
  double x, y;
};

struct Figure {
  std::string key, label;
};

struct Panel {
  std::string title;
  std::vector<Figure> figures;
  double factor = 1;
};

struct Curve {
  std::string label;
  const char* colour;
  bool dashed;
  std::vector<Point> points = {};
  std::optional<Point> best = {};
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
  std::string escaped;
  const std::string quoted =
      detail::Json(text).dump(-1, ' ', false, detail::Json::error_handler_t::replace);  // as UTF-8
  for (const char letter : printable(detail::Json::parse(quoted).get<std::string>()))
    escaped +=
        letter == '<' || letter == '>' || letter == '&' ? fmt::format("&#{};", int{letter}) : std::string{letter};
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' fill='{}'>{}</text>\n", x, y, anchor, colour,
                     escaped);
}

double figure_of(const Record& record, const std::string& key) {
  return std::clamp(record.find(key).value_or(0), -1e300, 1e300);
}

/// Each record's place in epochs. The last epoch may be unfinished, and counts as no shorter than the one before it.
std::vector<double> epochs_of(const History& run) {
  std::map<double, double> ends{{0, 0}};
  for (const Record& record : run.records) ends[figure_of(record, "epoch")] = figure_of(record, "step");
  std::vector<double> places;
  for (const Record& record : run.records) {
    const double epoch = figure_of(record, "epoch");
    const auto end_of = [&](double number) { return ends.contains(number) ? ends.at(number) : 0; };
    const double length = std::max(
        {end_of(epoch) - end_of(epoch - 1), ends.contains(epoch + 1) ? 1 : end_of(epoch - 1) - end_of(epoch - 2), 1.0});
    places.push_back(std::clamp(epoch - 1 + (figure_of(record, "step") - end_of(epoch - 1)) / length, 0.0, 1e15));
  }
  return places;
}

/// The means of some stretches, since the noise of several runs would hide their courses.
std::vector<Point> smoothed(const std::vector<Point>& points) {
  const size_t stretches = std::min<size_t>(points.size(), 25);
  std::vector<Point> means(stretches, {0, 0});
  for (size_t i = 0; i < stretches; ++i) {
    const size_t first = points.size() * i / stretches, end = points.size() * (i + 1) / stretches;
    const auto count = static_cast<double>(end - first);
    for (size_t at = first; at < end; ++at)
      means[i] = {means[i].x + points[at].x / count, means[i].y + points[at].y / count};
  }
  return means;
}

std::vector<Curve> curves_of(const Panel& panel, const std::vector<History>& runs, bool by_epoch) {
  std::vector<Curve> curves;
  for (size_t number = 0; number < runs.size(); ++number) {
    const History& run = runs[number];
    const std::vector<double> epochs = epochs_of(run);
    const Record* best = run.best();
    for (size_t i = 0; i < std::min<size_t>(panel.figures.size(), runs.size() > 1 ? 2 : colours.size()); ++i) {
      const auto& [key, label] = panel.figures[i];
      Curve curve{label, colours[(runs.size() > 1 ? number : i) % colours.size()],
                  runs.size() > 1 && label == "training"};
      for (size_t at = 0; at < run.records.size(); ++at) {
        const Record& record = run.records[at];
        if (!record.find(key)) continue;
        curve.points.push_back(
            {by_epoch ? epochs[at] : figure_of(record, "step"), panel.factor * figure_of(record, key)});
        if (&record == best && (key == "val_loss" || key == run.main_score())) curve.best = curve.points.back();
      }
      if (curve.dashed) curve.points = smoothed(curve.points);
      if (!curve.points.empty()) curves.push_back(std::move(curve));
    }
  }
  return curves;
}

std::string draw_axes(const Scale& across, const Scale& up, const char* unit) {
  std::string svg = label_at((plot_left + plot_right) / 2.0, plot_bottom + 38, "middle", unit);
  for (const double value : up.ticks()) {
    const double y = up.at(value, plot_bottom, plot_top);
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", plot_left, y, plot_right) +
           label_at(plot_left - 8, y + 4, "end", fmt::format("{:.4g}", value));
  }
  for (const double place : across.ticks())
    svg += label_at(across.at(place, plot_left, plot_right), plot_bottom + 18, "middle",
                    fmt::format("{}", fmt::group_digits(std::llround(place))));
  return svg;
}

/// "" if the runs have none of its figures.
std::string draw_panel(const Panel& panel, const std::vector<History>& runs, bool by_epoch) {
  const std::vector<Curve> curves = curves_of(panel, runs, by_epoch);
  if (curves.empty()) return "";
  double last = 0;
  double lowest = panel.factor > 1 ? panel.factor : 0;  // percentages need not begin at 0
  double highest = 0;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points)
      std::tie(last, lowest, highest) =
          std::tuple(std::max(last, point.x), std::min(lowest, point.y), std::max(highest, point.y));
  }
  const Scale across(0, last, 1), up(lowest, highest, panel.factor > 1 ? 1 : 1e-9);
  std::string svg = fmt::format("<g font-size='15' font-weight='bold'>{}</g>\n",
                                label_at(plot_left, 24, "start", panel.title, "black")) +
                    draw_axes(across, up, by_epoch ? "epoch" : "step");
  double legend = plot_left;
  for (const Curve& curve : curves) {
    const auto x = [&](Point point) { return across.at(point.x, plot_left, plot_right); };
    const auto y = [&](Point point) { return up.at(point.y, plot_bottom, plot_top); };
    const auto circle = [&](Point point, double radius, const char* fill) {
      return fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}' stroke='{}'/>\n", x(point), y(point), radius,
                         fill, curve.colour);
    };
    std::string line;
    for (const Point& point : curve.points) {
      line += fmt::format("{:.1f},{:.1f} ", x(point), y(point));
      if (curve.points.size() <= 40 && !curve.dashed) svg += circle(point, 2, curve.colour);
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='{}'{}/>\n", line, curve.colour,
                       curve.dashed ? 1 : 1.5, curve.dashed ? " stroke-dasharray='3 2' opacity='0.6'" : "");
    if (curve.best) svg += circle(*curve.best, 6, "none");
    if (runs.size() == 1) svg += label_at(std::exchange(legend, legend + 80), 42, "start", curve.label, curve.colour);
    if (runs.size() == 1 && curve.best)
      svg += label_at(plot_right, 42, "end", fmt::format("○ best weights: {:.4g}", curve.best->y));
  }
  return svg;
}

/// One for the loss, one for each validation score or kind of them, and one for the rate.
std::vector<Panel> panels_for(const std::vector<History>& runs) {
  std::vector<Panel> panels{
      {"Loss", {{"loss", "training"}, {"val_loss", "validation"}}},
      {"Accuracy, %",
       {{"accuracy", "training"}, {"val_accuracy", "validation"}, {"val_balanced_accuracy", "balanced"}},
       100},
      {"Lowercased BLEU", {{"bleu", "training"}, {"val_bleu", "validation"}}}};
  if (runs.size() == 1)
    panels[2] = {"Validation", {{"val_sacrebleu", "sacreBLEU"}, {"val_bleu", "lowercased"}, {"val_chrf", "chrF"}}};
  std::set<std::string> known{"val_loss",      "val_accuracy", "val_balanced_accuracy", "val_top5", "val_bleu",
                              "val_sacrebleu", "val_chrf"};
  constexpr size_t most_panels = 30;
  for (const History& run : runs) {
    for (const auto& [key, value] : run.best() != nullptr ? run.best()->figures : Record().figures) {
      if (key.starts_with("val_") && panels.size() < most_panels && known.insert(key).second)
        panels.push_back({key.substr(4), {{key.substr(4), "training"}, {key, "validation"}}});
    }
  }
  panels.push_back({"Learning rate", {{"learning_rate", ""}}});
  return panels;
}

}  // namespace

std::string draw_curves(const std::vector<History>& runs) {
  const bool by_epoch = std::all_of(runs.begin(), runs.end(), [](const History& run) {
    return !run.records.empty() && figure_of(run.records.back(), "epoch") > 1;
  });
  std::string svg;
  int width = 0;
  int height = panel_height;
  for (const Panel& panel : panels_for(runs)) {
    if (const std::string drawn = draw_panel(panel, runs, by_epoch); !drawn.empty())
      svg += fmt::format("<g transform='translate({} 0)'>\n{}</g>\n", std::exchange(width, width + panel_width), drawn);
  }
  if (runs.size() > 1) {
    for (size_t i = 0; i < runs.size(); ++i, height += line_height)
      svg += label_at(plot_left, height + 4, "start", "━ " + runs[i].name, colours[i % colours.size()]);
    svg += label_at(plot_left, height + 4, "start", "dashed: training, smoothed; solid: validation; ○ best weights");
    height += line_height;
  }
  return fmt::format("<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' {}{}</svg>\n",
                     std::max(width, panel_width), height, curves_mark, svg);
}

}  // namespace spool::training

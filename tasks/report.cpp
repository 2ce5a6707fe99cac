#include <spool/tasks/report.hpp>

#include <fmt/format.h>

#include <numeric>
#include <spool/core/wording.hpp>

namespace spool::tasks {
namespace {

constexpr size_t most_pictures = 24, most_classes = 40;

constexpr const char* style =
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 "
    "1em;color:#1b1f24;background:#fff}"
    "h2{margin:1.6em 0 .3em}p{color:#555;margin:.2em 0 .8em}svg{max-width:100%;height:auto}"
    "table{border-collapse:collapse}td,th{padding:.25em .6em;text-align:right}th{font-weight:600}"
    ".scores{text-align:left;white-space:pre-wrap}"
    ".matrix{overflow-x:auto}.matrix td{text-align:center;border:1px solid #eee}"
    ".matrix thead th{writing-mode:vertical-rl;transform:rotate(180deg);text-align:left}"
    ".pictures{display:grid;grid-template-columns:repeat(auto-fill,128px);gap:10px}figure{margin:0;font-size:13px;"
    "overflow-wrap:anywhere}"
    "img{width:128px;height:128px;border-radius:4px}small{color:#777}";

std::string escaped(const std::string& text) {
  std::string html;
  for (const char letter : printable(text))
    html += std::string_view("&<>\"'").find(letter) == std::string_view::npos ? std::string{letter}
                                                                              : fmt::format("&#{};", int{letter});
  return html;
}

std::string base64(const std::string& bytes) {
  std::string text;
  for (size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const unsigned two = static_cast<uint8_t>(bytes[bit / 8]) << 8U |
                         static_cast<uint8_t>(bytes[bit / 8 + 1]);  // a string ends in a zero
    text += "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[two >> (10 - bit % 8) & 63];
  }
  return text.append((4 - text.size() % 4) % 4, '=');
}

/// `caption` is HTML.
std::string figure(const ImageSet& set, int64_t index, const std::string& caption) {
  data::Images small = *set.images->images;
  small.preprocessing.size = 96;
  small.augmentation = {};
  const std::string place = without_secrets(small.place(index));
  const size_t shared = small.path().rfind('/') + 1;  // the split's own folder stays in the caption
  std::string picture;
  try {
    Random unused;
    picture = base64(data::encode_png(small.sample(index, unused).input));
  } catch (const data::BadSample&) {  // NOLINT(bugprone-empty-catch): it has gone since, and its name will do
  }
  return fmt::format(
      "<figure><img alt='' title='{}' "
      "src='data:image/png;base64,{}'><figcaption>{}<br><small>{}</small></figcaption></figure>\n",
      escaped(place), picture, caption, escaped(place.substr(place.starts_with(small.path()) ? shared : 0)));
}

std::string gallery(const char* title, const std::string& text, const std::string& figures) {
  return fmt::format("<h2>{}</h2><p>{}</p><div class='pictures'>{}</div>\n", title,
                     figures.empty() ? "There are none." : text, figures);
}

/// The first mistakes, of those whose guess is at least so many times as likely as their label.
std::string mistakes_of(const ImageSet& set, const Evaluation& evaluation, float odds, size_t most) {
  std::string figures;
  for (const Mistake& mistake : evaluation.mistakes) {
    if (mistake.probability < odds * std::exp(-mistake.loss)) continue;
    if (most-- == 0) break;
    figures += figure(set, mistake.index,
                      fmt::format("<b>{}</b> taken for <b>{}</b>{}", escaped(mistake.truth), escaped(mistake.answer),
                                  mistake.label < 0 ? "" : fmt::format(" ({:.0f}%)", 100 * mistake.probability)));
  }
  return figures;
}

/// Of many classes, those with the most mistakes.
std::string confusion_of(const Evaluation& evaluation) {
  const std::vector<ClassScore>& classes = evaluation.classes;
  std::vector<int64_t> shown(classes.size());
  std::iota(shown.begin(), shown.end(), 0);
  const auto errors = [&](int64_t i) { return classes[i].samples + classes[i].predicted - 2 * classes[i].right; };
  std::stable_sort(shown.begin(), shown.end(), [&](int64_t a, int64_t b) { return errors(a) > errors(b); });
  shown.resize(std::min(shown.size(), most_classes));
  std::sort(shown.begin(), shown.end());
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  for (const Mistake& mistake : evaluation.mistakes) ++counts[{mistake.label, mistake.guess}];

  std::string html = fmt::format(
      "<h2>Confusion matrix</h2><p>Rows are labels, and columns are answers.{}</p><div "
      "class='matrix'><table><thead><tr><th>",
      shown.size() < classes.size() ? " These are the classes with the most mistakes." : "");
  for (const int64_t column : shown) html += "<th>" + escaped(classes[column].name);
  html += "<th>recall</thead>";
  for (const int64_t row : shown) {
    html += "\n<tr><th>" + escaped(classes[row].name);
    for (const int64_t column : shown) {
      const int64_t count = row == column ? classes[row].right : counts[{row, column}];
      html += count == 0
                  ? "<td>"
                  : fmt::format("<td style='background:rgba({},{:.2f})'>{}", row == column ? "46,160,67" : "218,54,51",
                                0.7 * std::sqrt(static_cast<double>(count) / static_cast<double>(classes[row].samples)),
                                count);
    }
    html += classes[row].samples > 0 ? fmt::format("<td>{:.1f}%", 100 * classes[row].recall()) : "<td>";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string image_report(const HeadProblem& data, const Fitted& run, const std::string& curves) {
  const ClassifierInfo& info = data.training.images->info;
  const bool classifies = info.head == ClassifierInfo::Head::softmax;
  const std::string title =
      escaped(fmt::format("{} on {}", info.model, without_secrets(data.training.images->images->path())));
  std::string html = fmt::format(
      "{}\n<meta charset='utf-8'><meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; img-src "
      "data:; style-src 'unsafe-inline'\">"
      "<title>{}</title><style>{}</style>\n<h1>{}</h1><table><tr><th>training<td>{} pictures",
      training::RunFolder::report_mark, title, style, title,
      wording::with_commas(std::ssize(data.training.selection.indices)));
  for (const auto& [name, scored] : {std::pair("validation", &run.best_validation), {"test", &run.test}}) {
    if (*scored)
      html += fmt::format("<tr><th>{}<td>{} pictures<td class='scores'>{}", name,
                          wording::with_commas((*scored)->scores.samples), escaped(to_string((*scored)->scores)));
  }
  html += "</table>\n";

  const ImageSet* set = run.test ? &*data.test : run.best_validation ? &*data.validation : nullptr;
  const Evaluation none, &shown = run.test ? *run.test : run.best_validation ? *run.best_validation : none;
  if (set != nullptr && classifies) html += confusion_of(shown);
  if (set != nullptr)
    html += gallery("The worst mistakes", fmt::format("On the {} pictures.", run.test ? "test" : "validation"),
                    mistakes_of(*set, shown, 0, most_pictures));
  if (classifies) {
    html += gallery(
        "Likely wrong labels", "The model is sure that these training and validation pictures belong to another class.",
        mistakes_of(data.training, run.head ? run.head->training : none, 3, most_pictures) +
            (run.best_validation ? mistakes_of(*data.validation, *run.best_validation, 20, most_pictures / 2) : ""));
  }
  std::string copies;
  int64_t count = 0;
  for (const ImageSet* own :
       {data.test ? &*data.test : nullptr, data.validation ? &*data.validation : nullptr, &data.training}) {
    for (const int64_t index : own != nullptr ? own->selection.copies : std::vector<int64_t>()) {
      if (count++ < int64_t{most_pictures})
        copies += figure(*own, index, own == &data.training ? "repeated in training" : "not scored");
    }
  }
  html +=
      gallery("Copies", fmt::format("Pictures that equal an earlier one: {}.", wording::with_commas(count)), copies);
  return html + "<h2>Curves</h2>" +
         (run.summary.steps == 0 ? "<p>Each step halves the penalty on the last layer.</p>\n" : "\n") + curves;
}

}  // namespace spool::tasks

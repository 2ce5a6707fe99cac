#include <spool/apps/report/data_report.hpp>

#include <fmt/format.h>

#include <spool/apps/report/output.hpp>
#include <spool/apps/tasks/image_data.hpp>
#include <spool/apps/tasks/text_data.hpp>

namespace spool::app {
namespace {

void append(Words& all, const Words& more) { all.insert(all.end(), more.begin(), more.end()); }

void print_with_notes(const Settings& settings, Json result, std::string text, const Words& notes) {
  for (size_t i = 0; i < notes.size(); ++i) text += (i == 0 ? "\n\n" : "\n") + notes[i];
  result["notes"] = notes;
  print_result(settings.output, result, text);
}

/// The words of each sentence.
Json lengths_of(const Words& sentences) {
  std::vector<int64_t> lengths;
  for (const std::string& sentence : sentences) lengths.push_back(std::ssize(data::split_words(sentence, true)));
  std::sort(lengths.begin(), lengths.end());
  return {{"shortest", lengths.front()}, {"median", lengths[lengths.size() / 2]}, {"longest", lengths.back()}};
}

}  // namespace

void describe_images(const Settings& settings) {
  constexpr size_t most_listed = 100;
  const data::ImageLayout layout = layout_of(settings);
  std::vector<std::shared_ptr<data::Images>> parts{open_part(layout, data::Split::training, settings)};
  const int64_t first_label = settings.images.first_label.value_or(parts[0]->likely_first_label());
  if (parts[0]->stored_labels()) parts[0]->count_labels_from(first_label);
  require_two_classes(*parts[0]);
  const Words classes = parts[0]->classes();
  if (validates(layout, settings))
    parts.emplace_back(open_part(layout, data::Split::validation, settings))->use_classes(classes, first_label);

  Json result{{"kind", "images"}, {"classes", classes}, {"parts", Json::array()}};
  if (parts[0]->stored_labels()) result["first_label"] = first_label;
  std::string text;
  Words notes = layout.notes();
  std::vector<int64_t> counts[2];
  for (size_t i = 0; i < parts.size(); ++i) {
    data::Images& part = *parts[i];
    const char* name = i == 0 ? "training" : "validation";
    counts[i] = class_counts(part);
    const std::string path = without_secrets(part.path()), labels = without_secrets(part.labelling());
    result["parts"].push_back(
        {{"name", name}, {"path", path}, {"labels", labels}, {"samples", part.size()}, {"counts", counts[i]}});
    text += fmt::format("{:<12}{}: {} images; labels from {}\n", name, printable(path), with_commas(part.size()),
                        printable(labels));
    append(notes, part.notes());
  }
  if (parts.size() == 1) text += "validation  none; --val-split holds some out\n";
  parts[0]->preprocessing.background = settings.images.background;
  append(notes, doubts_about_alpha(*parts[0]));
  append(notes, doubts_about_classes(classes, counts[0], counts[1]));

  const auto line = [&](const auto& label, const std::string& trained, const std::string& validated,
                        const std::string& name) {
    text += fmt::format("\n{:>7}{:>11}{:>{}}  {}", label, trained, validated, parts.size() > 1 ? 12 : 0, name);
  };
  line("label", "training", parts.size() > 1 ? "validation" : "", "class");
  for (size_t label = 0; label < std::min(classes.size(), most_listed); ++label) {
    line(static_cast<int64_t>(label) + (parts[0]->stored_labels() ? first_label : 0), with_commas(counts[0][label]),
         parts.size() > 1 ? with_commas(counts[1][label]) : "", printable(classes[label]));
  }
  if (classes.size() > most_listed) text += fmt::format("\n{}; --json lists all", classes_text(classes, counts[0]));
  print_with_notes(settings, result, text, notes);
}

void describe_pairs(const Settings& settings) {
  constexpr size_t shown = 3;
  const data::PairTable table =
      *read_given_pairs(settings.data.path, settings.text.source, settings.text.target, settings.data.table);
  const data::SentencePairs& pairs = table.pairs;
  const size_t count = pairs.sources.size();
  Json result{{"kind", "text"},
              {"format", table.format},
              {"pairs", count},
              {"dropped", pairs.dropped},
              {"columns", table.columns},
              {"source_column", table.source + 1},
              {"target_column", table.target + 1},
              {"source_words", lengths_of(pairs.sources)},
              {"target_words", lengths_of(pairs.targets)},
              {"examples", Json::array()}};
  std::string text = fmt::format("{}: {} pairs", table.format, with_commas(static_cast<int64_t>(count)));
  for (int64_t column = 0; column < std::ssize(table.columns); ++column) {
    const std::string& name = table.columns[column];
    text +=
        fmt::format("\ncolumn {}{}: ", column + 1, name.empty() ? "" : " (" + printable(without_secrets(name)) + ")");
    if (column != table.source && column != table.target) {
      text += "passed over";
      continue;
    }
    const Json& words = result[column == table.source ? "source_words" : "target_words"];
    text += fmt::format("the {}, of {} to {} words, median {}", column == table.source ? "source" : "target",
                        words["shortest"].dump(), words["longest"].dump(), words["median"].dump());
  }
  for (size_t i = 0; i < std::min(count, shown); ++i) {
    const size_t index = i * (count - 1) / std::max<size_t>(std::min(count, shown) - 1, 1);
    result["examples"].push_back({{"source", pairs.sources[index]}, {"target", pairs.targets[index]}});
    text += fmt::format("\n\n  {}\n  {}", pairs.sources[index], pairs.targets[index]);
  }
  Words notes = table.notes;
  append(notes, doubts_about_words(pairs));
  print_with_notes(settings, result, text, notes);
}

}  // namespace spool::app

// spool info --data: how the data is read, without any training.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <spool/apps/commands/commands.hpp>

namespace spool::app {
namespace {

void print_with_notes(const Settings& settings, Json result, std::string text, const Words& notes) {
  for (size_t i = 0; i < notes.size(); ++i) text += (i == 0 ? "\n\n" : "\n") + notes[i];
  result["notes"] = notes;
  print_result(settings.json, result, text);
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
  constexpr std::array names{"training", "validation", "test"};
  const auto [splits, first_label, notes, summaries] = tasks::open_image_splits(settings.task, settings.images);
  if (!summaries.empty())
    return print_with_notes(settings, {{"kind", "images"}, {"parts", summaries}},
                            fmt::format("{}", fmt::join(summaries, "\n")), notes);
  const Words& classes = splits[0]->classes();
  Json result{{"kind", "images"}, {"classes", classes}, {"parts", Json::array()}};
  if (splits[0]->stored_labels()) result["first_label"] = first_label;

  std::string text;
  std::vector<Words> rows{{"class", "label"}};
  for (size_t label = 0; label < std::min(classes.size(), most_listed); ++label)
    rows.push_back({classes[label], std::to_string(label + (splits[0]->stored_labels() ? first_label : 0))});
  for (size_t i = 0; i < splits.size(); ++i) {
    if (i == 1 && !splits[i])
      text += "validation  none of its own, so train holds out a tenth of each class if it can\n";
    if (!splits[i]) continue;
    const std::vector<int64_t> counts = tasks::class_counts(*splits[i]);
    const std::string path = without_secrets(splits[i]->path()), labels = without_secrets(splits[i]->labelling());
    result["parts"].push_back(
        {{"name", names[i]}, {"path", path}, {"labels", labels}, {"samples", splits[i]->size()}, {"counts", counts}});
    text += fmt::format("{:<12}{}: {} images; labels from {}\n", names[i], printable(path),
                        with_commas(splits[i]->size()), printable(labels));
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row].push_back(row == 0 ? names[i] : with_commas(counts[row - 1]));
  }
  text += "\n" + table_text(rows, 1);
  if (classes.size() > most_listed)
    text += fmt::format("\n... of {} classes; --json lists all", with_commas(std::ssize(classes)));
  print_with_notes(settings, result, text, notes);
}

void describe_pairs(const Settings& settings) {
  constexpr size_t shown = 3;
  const data::PairTable table =
      tasks::read_sentences(settings.task.data, settings.text.source, settings.text.target, settings.task.table);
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
  print_with_notes(settings, result, text, table.notes);
}

}  // namespace spool::app

#include <spool/tasks/image_data.hpp>

#include <fmt/format.h>

#include <spool/core/digest.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/data/text/characters.hpp>
#include <spool/tasks/image_targets.hpp>

namespace spool::tasks {

using wording::first_few;
using wording::option;
using wording::with_commas;
using Words = std::vector<std::string>;

namespace {

data::ImageLayout layout_of(const TaskOptions& options, data::LayoutOptions layout, const Words& classes) {
  layout.table = options.table;
  layout.classes = classes;
  layout.skips_lost_rows = options.skips_bad_files;
  if (options.val_data != "none" && !options.is_synthetic()) layout.validation = options.val_data;
  return data::ImageLayout(options.is_synthetic() ? options.val_data : options.data, std::move(layout));
}

std::string name_of(const data::Images& images, int64_t index) {
  const std::string place = images.stored_labels() ? "" : images.place(index);
  return std::to_string(images.label(index)) + place.substr(std::min(place.rfind('/'), place.size()));
}

std::string on_foreign_files(const data::Images& images) {
  const Words& files = images.foreign_files();
  const std::string& path = images.path();
  return fmt::format(
      "{}: {} in a format that spool cannot read, such as HEIC or TIFF: {}\nImageMagick puts a JPEG beside each, which "
      "is then taken instead:\n"
      "  find -L {} -iregex '.*\\.\\(hei[cf]\\|avif\\|tiff?\\|p[pg]m\\|dcm\\)' -exec mogrify -auto-orient -format jpg "
      "{{}} +",
      path, files.size() == 1 ? "1 file is" : with_commas(std::ssize(files)) + " files are", first_few(files),
      is_local(path) ? shell_word((path.starts_with('-') ? "./" : "") + path) : "FOLDER");
}

}  // namespace

ImageData::ImageData(const TaskOptions& options, const ImageOptions& images, const Words& classes, Words& notes)
    : options_(options), layout_(layout_of(options, images.layout, classes)), notes_(notes) {
  notes.insert(notes.end(), layout_.notes().begin(), layout_.notes().end());
}

std::shared_ptr<data::Images> ImageData::open(data::Split split) {
  using enum data::Split;
  const bool lone = !layout_.has(training) && layout_.has(validation) != layout_.has(test);
  if (lone ? split != training : !layout_.has(split)) return nullptr;
  std::shared_ptr<data::Images>& images = opened_[split];
  if (images) return images;
  images = layout_.open(split);
  if (images->foreign_files().empty()) return images;
  if (!options_.skips_bad_files)
    throw Error(fmt::format("{}\nOr pass {}.", on_foreign_files(*images), option("bad_files", "skip")));
  notes_.push_back(on_foreign_files(*images));
  return images;
}

int64_t settle_classes(data::Images& images, std::optional<int64_t> given) {
  const int64_t first = given ? *given : images.likely_first_label();
  if (images.stored_labels()) images.count_labels_from(first);
  for (int64_t index = 1; index < images.size(); ++index) {
    if (images.label(index) != images.label(0)) return first;
  }
  detail::fail(images.path(), "all its images have one class, '", printable(images.classes()[images.label(0)]),
               "', but a classifier needs two. ",
               images.stored_labels()
                   ? "Give all the data's files; for TFRecords, check " + option("label_key") + "."
                   : "Give the folder that has a folder for each class, or name a table of files and labels with " +
                         option("label_file") + ".");
}

ImageSplits open_image_splits(const TaskOptions& options, const ImageOptions& images) {
  ImageSplits found;
  ImageData data(options, images, {}, found.notes);
  for (size_t i = 0; i < (options.val_data == "none" ? 1 : found.splits.size()); ++i) {
    const std::shared_ptr<data::Images>& split = found.splits[i] = data.open(static_cast<data::Split>(i));
    detail::require(found.splits[0] != nullptr, options.data,
                    "it has no training split. Name the folder to train on with ", option("data"), ".");
    if (!split) continue;
    if (images.layout.answer != data::Answer::one_class) {
      ClassifierInfo info;
      info.head =
          images.layout.answer == data::Answer::number ? ClassifierInfo::Head::value : ClassifierInfo::Head::sigmoid;
      settle_answers(*split, info);
      found.summaries.push_back(summary_of(*split, info));
    } else if (i == 0) {
      found.first_label = settle_classes(*split, images.first_label);
    } else {
      split->use_classes(found.splits[0]->classes(), found.first_label);
    }
    for (const std::string& line : split->notes()) found.notes.push_back(line);
  }
  return found;
}

std::vector<int64_t> class_counts(const data::Images& images) {
  std::vector<int64_t> counts(images.classes().size());
  for (int64_t index = 0; index < images.size(); ++index) ++counts[images.label(index)];
  return counts;
}

std::string summary_of(const data::Images& images) {
  const Words& classes = images.classes();
  const std::vector<int64_t> counts = class_counts(images);
  const auto counted = [&](size_t label) { return fmt::format("{} ({})", classes[label], with_commas(counts[label])); };
  Words present;
  const size_t most = std::max_element(counts.begin(), counts.end()) - counts.begin();
  size_t fewest = most;
  for (size_t label = 0; label < classes.size(); ++label) {
    if (counts[label] == 0) continue;
    present.push_back(counted(label));
    if (counts[label] < counts[fewest]) fewest = label;
  }
  const bool many = present.size() > 10, from_table = !images.stored_labels() && images.labelling() != "class folders";
  return printable(without_secrets(
      fmt::format("{}: {} images{}; {}{} class{}: {}{}", images.path(), with_commas(images.size()),
                  from_table ? ", with labels from " + images.labelling() : "",
                  present.size() < classes.size() ? with_commas(std::ssize(present)) + " of " : "",
                  with_commas(std::ssize(classes)), classes.size() == 1 ? "" : "es", first_few(present, many ? 4 : 10),
                  many && fewest != most ? fmt::format("; from {} to {}", counted(fewest), counted(most)) : "")));
}

Digest names_digest(const data::Images& images) {
  Digest digest;
  for (int64_t index = 0; index < images.size(); ++index) digest.add(name_of(images, index));
  return digest;
}

Samples samples_of(const std::shared_ptr<const data::Images>& images) {
  const auto first_content = [images](int64_t index) {
    data::Images small = *images;
    small.preprocessing = {
        .size = 16, .crop_fraction = 1, .background = data::Colour{128, 128, 128}, .levels = data::Levels{0, 65535}};
    Random unused;
    const Tensor pixels = small.sample(index, unused).input;
    return Digest().add({static_cast<const char*>(pixels.data<void>()), static_cast<size_t>(pixels.bytes())}).value();
  };
  return {
      images->size(), [images](int64_t index) { return images->digest(index); },
      [images](int64_t index) { return images->label(index); },
      [images](int64_t index) {
        return Digest().add(name_of(*images, index)).add(images->stored_labels() ? std::to_string(index) : "").value();
      },
      first_content};
}

Words read_labels(const std::string& path, const std::string& encoding, const Words& classes) {
  const data::ClassNames list = data::read_class_names(path, encoding);
  Words names = list.expecting(std::ssize(classes));
  // A model that has learnt its classes as numbers, perhaps with gaps or in byte order, takes each number's own name.
  const auto is_listed = [&](const std::string& name) {
    return data::is_count(name) && std::stoll(name) >= *list.first_label &&
           std::stoll(name) - *list.first_label < std::ssize(names);
  };
  const bool from_zero = classes == data::numbered_classes(0, std::ssize(classes) - 1);
  if (list.first_label && !from_zero && std::all_of(classes.begin(), classes.end(), is_listed)) {
    Words own;
    for (const std::string& name : classes) own.push_back(names[std::stoll(name) - *list.first_label]);
    return own;
  }
  if (names.size() == classes.size() + 1 && list.begins_with_placeholder()) names.erase(names.begin());
  detail::require(names.size() == classes.size(), path, "it has ", names.size(), " names (", first_few(names, 2),
                  "), but the model has ", classes.size(),
                  " classes. It needs one a line, in the model's order, and nothing else.");
  return names;
}

}  // namespace spool::tasks

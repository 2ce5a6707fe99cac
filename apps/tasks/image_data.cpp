#include <spool/apps/tasks/image_data.hpp>

#include <fmt/format.h>

#include <spool/apps/report/output.hpp>
#include <spool/core/io/file_system.hpp>

namespace spool::app {
namespace {

bool has_other_validation(const Settings& settings) {
  return !settings.data.validation.empty() && settings.data.validation != "none";
}

bool is_number(const std::string& name) {
  return !name.empty() && name.size() < 9 && name.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

data::ImageLayout layout_of(const Settings& settings, const Words& classes) {
  const bool synthetic = settings.data.synthetic();
  return data::ImageLayout(synthetic ? settings.data.validation : settings.data.path,
                           {.keys = {settings.images.image_key, settings.images.label_key},
                            .label_files = settings.images.label_files,
                            .table = settings.data.table,
                            .validation = has_other_validation(settings) && !synthetic ? settings.data.validation : "",
                            .classes = classes});
}

bool validates(const data::ImageLayout& layout, const Settings& settings) {
  return settings.data.validation != "none" && layout.has(data::Split::training) && layout.has(data::Split::validation);
}

std::shared_ptr<data::Images> open_part(const data::ImageLayout& layout, data::Split split, const Settings& settings) {
  std::shared_ptr<data::Images> images = layout.open(split);
  const std::vector<std::string>& foreign = images->foreign_files();
  if (foreign.empty()) return images;
  const std::string& path = images->path();
  const std::string message = fmt::format(
      "{}: {} in a format that this spool cannot read, such as HEIC or TIFF: {}\nImageMagick puts a JPEG beside each, "
      "which is then taken instead:\n"
      "  find -L {} -iregex '.*\\.\\(webp\\|hei[cf]\\|avif\\|tiff?\\|p[pg]m\\)' -exec mogrify -auto-orient -format jpg "
      "{{}} +",
      path, foreign.size() == 1 ? "1 file is" : with_commas(std::ssize(foreign)) + " files are", first_few(foreign, 5),
      is_local(path) ? shell_word((path.starts_with('-') ? "./" : "") + path) : "FOLDER");
  if (settings.data.bad_files == DataSettings::BadFiles::stop) throw Error(message + "\nOr pass --bad-files skip.");
  note(message);
  return images;
}

std::vector<int64_t> class_counts(const data::Images& images) {
  std::vector<int64_t> counts(images.classes().size());
  for (int64_t index = 0; index < images.size(); ++index) ++counts[images.label(index)];
  return counts;
}

std::vector<int64_t> class_counts(const data::Images& images, const std::vector<int64_t>& indices) {
  std::vector<int64_t> counts(images.classes().size());
  for (const int64_t index : indices) ++counts[images.label(index)];
  return counts;
}

std::string classes_text(const Words& classes, const std::vector<int64_t>& counts) {
  constexpr int64_t shown = 10;
  const auto counted = [&](size_t label) { return fmt::format("{} ({})", classes[label], with_commas(counts[label])); };
  Words present;
  size_t fewest = std::max_element(counts.begin(), counts.end()) - counts.begin();
  const size_t most = fewest;
  for (size_t label = 0; label < classes.size(); ++label) {
    if (counts[label] == 0) continue;
    present.push_back(counted(label));
    if (counts[label] < counts[fewest]) fewest = label;
  }
  const bool many = std::ssize(present) > shown;
  return fmt::format(
      "{}{} class{}: {}{}", present.size() < classes.size() ? with_commas(std::ssize(present)) + " of " : "",
      with_commas(std::ssize(classes)), classes.size() == 1 ? "" : "es", first_few(present, many ? 4 : shown),
      many && fewest != most ? printable(fmt::format("; from {} to {}", counted(fewest), counted(most))) : "");
}

void require_two_classes(const data::Images& images) {
  for (int64_t index = 1; index < images.size(); ++index) {
    if (images.label(index) != images.label(0)) return;
  }
  throw Error(fmt::format("{}: all its images have one class, '{}', but a classifier needs two. {}",
                          printable(images.path()), printable(images.classes()[images.label(0)]),
                          images.stored_labels() ? "Give all the data's files; for TFRecords, check --label-key."
                                                 : "Give the folder that has a folder for each class, or name a table "
                                                   "of files and labels with --label-file."));
}

Words doubts_about_classes(const Words& classes, const std::vector<int64_t>& trained,
                           const std::vector<int64_t>& validated) {
  Words untrained, unjudged, twins, doubts;
  std::map<std::string, std::string> by_letters;
  for (size_t label = 0; label < classes.size(); ++label) {
    const std::string& name = classes[label];
    if (trained[label] == 0) untrained.push_back(name);
    if (trained[label] > 0 && !validated.empty() && validated[label] == 0) unjudged.push_back(name);
    const auto [other, fresh] = by_letters.emplace(small_letters(name.substr(0, name.find_last_not_of(' ') + 1)), name);
    if (!fresh && other->second != name) twins.push_back(fmt::format("'{}' and '{}'", other->second, name));
  }
  const auto warn = [&](const Words& names, const char* what) {
    if (!names.empty())
      doubts.push_back(fmt::format("warning: {} ({}): {}", what, with_commas(std::ssize(names)), first_few(names, 5)));
  };
  warn(untrained, "classes with no training image");
  warn(unjudged, "classes with no validation image, on which the scores say nothing");
  Words words = classes;
  std::erase_if(words, is_number);
  if (2 * words.size() < classes.size())
    warn(words, "classes that are no numbers as the others are, and may be faulty labels");
  warn(twins, "classes that differ only in capitals or spaces");
  return doubts;
}

bool is_flat(const Tensor& pixels) {
  const auto* first = pixels.data<uint8_t>();
  return std::equal(first + pixels.shape()[2], first + pixels.size(), first);
}

bool is_hidden_in_alpha(const std::function<Tensor(const data::Preprocessing&)>& read) {
  const auto flat_before = [&](std::optional<data::Colour> background) {
    return is_flat(read({.size = 32, .crop_fraction = 1, .background = background}));
  };
  return flat_before({}) && !(flat_before(data::Colour{255, 255, 255}) && flat_before(data::Colour{0, 0, 0}));
}

std::string warning_about_alpha(const std::string& place) {
  return fmt::format(
      "warning: {} is one flat colour without its transparency, which is dropped. Pass --background white, or black "
      "for white drawings.",
      printable(without_secrets(place)));
}

Words doubts_about_alpha(data::Images images) {
  if (images.preprocessing.background || images.has_own_size()) return {};
  images.augmentation = data::Augmentation::none;
  const int64_t looks = std::min<int64_t>(images.size(), is_local(images.path()) ? 64 : 8);
  for (int64_t look = 0; look < looks; ++look) {
    const int64_t index = look * images.size() / looks;
    const std::string place = images.place(index), name = small_letters(place);
    if (name.ends_with(".jpg") || name.ends_with(".jpeg")) continue;
    const auto read = [&](const data::Preprocessing& preprocessing) {
      Random unused;
      images.preprocessing = preprocessing;
      return images.sample(index, unused).input;
    };
    try {
      if (is_hidden_in_alpha(read)) return {warning_about_alpha(place)};
    } catch (const data::BadSample&) {  // NOLINT(bugprone-empty-catch): it is reported where it is used
    }
  }
  return {};
}

Words read_labels(const Settings& settings, const Words& classes) {
  const std::string& path = settings.images.labels;
  const data::ClassNames list = data::read_class_names(path, settings.data.table.encoding);
  Words names = list.expecting(std::ssize(classes));
  // A model that has learnt its classes as numbers, perhaps with gaps or in byte order, takes each number's own name.
  const auto is_listed = [&](const std::string& name) {
    return is_number(name) && std::stoll(name) >= *list.first_label &&
           std::stoll(name) - *list.first_label < std::ssize(names);
  };
  const bool from_zero = classes == data::numbered_classes(0, std::ssize(classes) - 1);
  if (list.first_label && !from_zero && std::all_of(classes.begin(), classes.end(), is_listed)) {
    Words own;
    for (const std::string& name : classes) own.push_back(names[std::stoll(name) - *list.first_label]);
    return own;
  }
  if (names.size() == classes.size() + 1 && list.begins_with_placeholder()) {
    note(fmt::format("{}: '{}' is left out, since the model has one class fewer", path, printable(names[0])));
    names.erase(names.begin());
  }
  if (names.size() != classes.size()) {
    throw Error(
        fmt::format("{} has {} names ({}), but the model has {} classes. It needs one a line, in the model's order, "
                    "and nothing else.",
                    path, names.size(), first_few(names, 2), classes.size()));
  }
  return names;
}

}  // namespace spool::app

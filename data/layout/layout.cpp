// The one place that decides how a data set of images is read. parts.cpp finds its parts, and label_tables.cpp the
// labels of pictures that are in no class folders. Here each part gets its labels, or the reason why it has none.
#include <filesystem>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/label_tables.hpp>

namespace spool::data {

using detail::require;
using Kind = Part::Kind;

namespace {

constexpr const char* fashion_name = "fashion-mnist";
constexpr const char* fashion_folder = "/usr/share/datasets/fashion-mnist";

std::string located(const std::string& path) {
  if (path != fashion_name || file_system(path).size(path)) return path;
  require(file_system(fashion_folder).size(fashion_folder).has_value(), fashion_name,
          "it is not installed. Run `apt-get install dataset-fashion-mnist`, or give the folder of its IDX files.");
  return fashion_folder;
}

template <class T>
void append(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

/// The message of the error that is the input's fault, if `action` throws one.
std::optional<std::string> fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Refused&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace

struct ImageLayout::Plan {
  /// A part that has its labels, or a `problem` that is thrown when it is opened.
  struct Reading {
    Part part;
    SourcePointer from_table = {};
  };

  LayoutOptions options;
  std::optional<Reading> training, validation;
  std::vector<std::string> notes;

  Plan(const std::string& path, LayoutOptions given) : options(std::move(given)) {
    folders_.classes.insert(options.classes.begin(), options.classes.end());
    found_ = find_parts(located(path), folders_);
    if (!options.validation.empty()) take_validation_from(options.validation);
    notes = found_.notes;
    read_tables();
    training = reading_of(Role::training);
    validation = reading_of(Role::validation);
    std::optional<Reading> test = options.validation.empty() ? reading_of(Role::test) : std::nullopt;
    const bool needed =
        !validation && (!training || (test && (test->part.problem.empty() || test->part.kind == Kind::broken)));
    if (test && !needed) {
      notes.push_back(note_on(test->part.folder, "the test part is passed over, since ",
                              validation ? "there is a validation part" : "it has no labels"));
    }
    if (needed) validation = std::move(test);
    require(training || validation, path, "no image has a label.");
    labels_.reset();
    folders_ = {};
  }

 private:
  void take_validation_from(const std::string& path) {
    FoundParts other = find_parts(located(path), folders_);
    const auto usable = [](const Part& part) {
      return part.role == Role::validation || (part.role == Role::test && part.kind != Kind::pictures);
    };
    const auto held_out = std::find_if(other.parts.begin(), other.parts.end(), usable);
    if (found_.parts.size() > 1)
      std::erase_if(found_.parts, [&, first = found_.parts[0].role](const Part& part) { return part.role != first; });
    found_.parts[0].role = Role::training;
    found_.parts.push_back(held_out != other.parts.end() ? *held_out : other.parts[0]);
    found_.parts.back().role = Role::validation;
    std::erase_if(other.tables,
                  [&](const auto& table) { return std::count(found_.tables.begin(), found_.tables.end(), table) > 0; });
    append(found_.tables, other.tables);
    append(found_.notes, other.notes);
  }

  void read_tables() {
    const std::vector<std::string>& given = options.label_files;
    if (given == std::vector<std::string>{"none"}) return;
    if (given.empty()) check_against_folders();
    std::vector<Part> parts = found_.parts;
    std::erase_if(parts, [&](const Part& part) {
      return part.kind == Kind::files || part.kind == Kind::broken ||
             (given.empty() && part.kind == Kind::class_folders);
    });
    require(given.empty() || !parts.empty(), given.empty() ? "" : given[0],
            "--label-file is for folders of image files, but this data has its own labels. Leave it out.");
    if (parts.empty() || (given.empty() && found_.tables.empty())) return;
    labels_.emplace(parts, options.table);
    for (const std::string& table : given) {
      if (const auto why = labels_->read(table))
        detail::fail(table, "it cannot label the images of ", parts[0].folder, ": ", *why, ".");
    }
    for (const std::string& table : given.empty() ? found_.tables : std::vector<std::string>()) {
      std::optional<std::string> why;
      const std::optional<std::string> fault = fault_of([&] { why = labels_->read(table); });
      if (fault) faults_.emplace_back(part_named(name_of(table)), *fault);
      if (why) unused_.push_back(note_on(table, "it is not used: ", *why));
    }
    append(notes, labels_->notes);
    if (!labels_->has(Role::training)) return;
    append(notes, unused_);
    for (const auto& [name, fault] : faults_) notes.push_back("warning: a table is not used. " + fault);
  }

  /// A few folders may be batches of a download, with the classes in a table beside them.
  void check_against_folders() {
    Part& part = found_.parts[0];
    if (part.kind != Kind::class_folders || folders_.in(part.folder).folders.size() > 20) return;
    std::optional<TableLabels> labels;
    for (const std::string& table : found_.tables) {
      if (ending_of(table) == ".txt") continue;
      if (!labels) labels.emplace(std::vector{part}, options.table);
      std::optional<std::string> why;
      if (fault_of([&] { why = labels->read(table); }) || why) continue;
      if (labels->cut_across_folders()) {
        part.problem = note_on(part.folder, "its folders could be the classes, but ", table,
                               " gives their images other labels. Pass --label-file ", shell_word(table),
                               " for those, or --label-file none for the folders.");
        return;
      }
      notes.push_back(
          note_on(table, "it is not used, since the folders are the classes; --label-file takes its labels instead"));
    }
  }

  std::optional<Reading> reading_of(Role role) {
    const auto own =
        std::find_if(found_.parts.begin(), found_.parts.end(), [&](const Part& part) { return part.role == role; });
    const bool has_folder = own != found_.parts.end();
    Reading reading{has_folder ? *own : Part{role, Kind::pictures, found_.parts[0].folder}};
    Part& part = reading.part;
    const bool labelled = part.kind == Kind::files || part.kind == Kind::class_folders;
    if (labels_ && labels_->has(role) && (!labelled || labels_->covers(role))) {
      part.problem = fault_of([&] { reading.from_table = labels_->open(role, part.folder); }).value_or("");
      return reading;
    }
    if (labelled || part.kind == Kind::broken) return reading;
    for (const auto& [name, fault] : faults_) {
      if (name ? name->role != role : !has_folder) continue;
      part.problem = fault;
      return reading;
    }
    if (!has_folder || (labels_ && labels_->covers(role)))
      return std::nullopt;  // tables have put all its images in other parts
    // A lone folder may be a class, unless the classes are known, and it is none of them.
    const bool empty = folders_.in(part.folder).pictures == 0 && folders_.filled(part.folder).empty();
    if (part.kind == Kind::one_folder && (empty ? role != Role::test : role == Role::training || !training))
      return reading;
    part.problem = note_on(
        part.folder, "the images here are in no class folder",
        part.kind == Kind::one_folder ? " of the training data" : "",
        ", and no table beside them has their labels. Put each class's images in a folder of its own, or name a table "
        "of files and labels with --label-file.",
        training ? " To train without them, pass --val-data none." : "");
    for (const std::string& line : unused_) part.problem += "\n" + line;
    return reading;
  }

  Folders folders_;
  FoundParts found_;
  std::optional<TableLabels> labels_;
  std::vector<std::string> unused_;                                      // why tables that were found have no labels
  std::vector<std::pair<std::optional<PartName>, std::string>> faults_;  // of those that could not be read
};

ImageLayout::ImageLayout(const std::string& path, LayoutOptions options)
    : plan_(std::make_shared<Plan>(path, std::move(options))) {}

bool ImageLayout::has(Split split) const {
  return (split == Split::training ? plan_->training : plan_->validation).has_value();
}
const std::vector<std::string>& ImageLayout::notes() const { return plan_->notes; }

std::shared_ptr<Images> ImageLayout::open(Split split) const {
  const auto& [part, from_table] = has(split) == (split == Split::training) ? *plan_->training : *plan_->validation;
  if (!part.problem.empty()) throw Error(part.problem);
  const LayoutOptions& options = plan_->options;
  const SourcePointer source = from_table                              ? from_table
                               : part.kind != Kind::files              ? open_class_folders(part.folder)
                               : part.format == DataFiles::Format::idx ? open_idx(part.files[0])
                               : part.format == DataFiles::Format::cifar
                                   ? open_cifar(part.files, options.table.encoding)
                                   : open_records(part.files, options.keys, options.table.encoding);
  if (source->path.starts_with(fashion_folder))
    source->names = {
        {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"}, 0};
  return std::make_shared<Images>(source);
}

std::shared_ptr<Images> open_images(const std::string& path, Split split, const RecordKeys& keys) {
  return ImageLayout(path, {.keys = keys}).open(split);
}

bool has_validation(const std::string& path) {
  const ImageLayout layout(path);
  return layout.has(Split::training) && layout.has(Split::validation);
}

bool may_hold_images(const std::string& path) {
  return !(file_system(path).size(path) >= 0) || recognise_files({path}).has_value();
}

bool would_be_a_class(const std::string& path, const std::string& folder) {
  if (is_local(path) != is_local(folder) || file_system(path).size(path) != FileSystem::folder) return false;
  const auto full = [](const std::string& name) {
    std::error_code unreadable;
    const std::string real =
        is_local(name) ? std::filesystem::weakly_canonical(std::filesystem::absolute(name), unreadable).string() : name;
    return join_path(unreadable ? name : real, "");
  };
  const std::string inner = full(folder);
  Folders folders;
  const std::vector<Part> parts = find_parts(path, folders).parts;
  return std::any_of(parts.begin(), parts.end(), [&](const Part& part) {
    if (part.kind != Kind::class_folders) return false;
    const std::string outer = full(part.folder);
    if (inner == outer || !inner.starts_with(outer) || inner[outer.size()] == '.')
      return false;  // hidden ones are no classes
    return !file_system(inner).size(inner.substr(0, inner.find('/', outer.size())));
  });
}

}  // namespace spool::data

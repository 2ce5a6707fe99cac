// Images, and which name belongs to which label.
#include <spool/data/images.hpp>

#include <numeric>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

using Names = std::vector<std::string>;

/// A list of names beside labels that are stored as numbers.
struct Naming {
  Names names;
  std::optional<int64_t> start;  // the label of names[0], if the list or the labels leave no doubt

  Naming(const ClassNames& list, std::pair<int64_t, int64_t> labels)
      : names(list.expecting(labels.second + (labels.first == 0 ? 1 : 0))), start(list.first_label) {
    if (start) return;
    if (labels.first == 0 || list.begins_with_placeholder()) start = 0;
    if (labels.first > 0 && std::ssize(names) == labels.second) start = 1;
  }

  /// The classes from `first_label` on, or none if the list is too short for `highest`.
  Names from(int64_t first_label, int64_t highest) const {
    const int64_t first_name = start.value_or(first_label);
    if (first_name + std::ssize(names) <= highest || names.empty()) return {};
    Names classes = numbered_classes(first_label, first_name - 1);
    classes.insert(classes.end(), names.begin() + std::clamp<int64_t>(first_label - first_name, 0, std::ssize(names)),
                   names.end());
    return classes;
  }
};

/// Finds a class by its name; or else by its first word, as in "n01440764 tench", or by its value, as "7" for "007".
class ClassFinder {
 public:
  static constexpr int64_t none = -1, several = -2;

  explicit ClassFinder(const Names& names) {
    for (int64_t label = 0; label < std::ssize(names); ++label) {
      const std::string& name = names[label];
      const std::string word = name.substr(0, name.find_first_of(" \t,"));
      add(whole_, name, label);
      if (word.find_first_of("0123456789") != std::string::npos) add(short_, plain(word), label);
    }
  }

  int64_t find(const std::string& name) const {
    return whole_.contains(name) ? whole_.at(name) : short_.contains(plain(name)) ? short_.at(plain(name)) : none;
  }

 private:
  static std::string plain(const std::string& word) { return is_count(word) ? std::to_string(std::stoll(word)) : word; }
  static void add(std::map<std::string, int64_t>& labels, const std::string& key, int64_t label) {
    if (!labels.emplace(key, label).second) labels[key] = several;
  }

  std::map<std::string, int64_t> whole_, short_;
};

}  // namespace

std::vector<std::string> numbered_classes(int64_t first, int64_t last) {
  std::vector<std::string> names;
  for (int64_t label = first; label <= last; ++label) names.push_back(std::to_string(label));
  return names;
}

void ImageSource::read_names(const std::string& folder, std::initializer_list<const char*> files,
                             const std::string& encoding) {
  for (const char* name : files) {
    if (const std::string file = join_path(folder, name); file_system(file).size(file) > 0) {
      names = read_class_names(names_path = file, encoding);
      return;
    }
  }
}

Images::Images(std::shared_ptr<const ImageSource> source)
    : preprocessing(source->natural.value_or(Preprocessing())), source_(std::move(source)), classes_(source_->classes) {
  if (!source_->numbered) {
    labels_.resize(classes_.size());
    std::iota(labels_.begin(), labels_.end(), 0);
    return;
  }
  auto& [lowest, highest] = stored_labels_.emplace(INT64_MAX, 0);
  for (int64_t index = 0; index < source_->size(); ++index) {
    lowest = std::min(lowest, source_->label(index));
    highest = std::max(highest, source_->label(index));
  }
  count_labels_from(0);
}

int64_t Images::likely_first_label() const {
  if (!stored_labels_ || stored_labels_->first == 0 || has_own_size()) return 0;
  const Naming naming(source_->names, *stored_labels_);
  if (naming.start) return naming.start == 1 || source_->names.begins_with_placeholder() ? 1 : 0;
  return stored_labels_->first == 1 && std::ssize(naming.names) != stored_labels_->second + 1 ? 1 : 0;
}

void Images::count_labels_from(int64_t first_label) {
  require(stored_labels_.has_value(), source_->path, "its classes have names, so there is no first label to set.");
  const auto [lowest, highest] = *stored_labels_;
  const Naming naming(source_->names, *stored_labels_);
  const Names named = naming.from(first_label, highest);
  number_labels(named.empty() ? numbered_classes(first_label, highest) : named, first_label);
  naming_note_.clear();
  if (source_->names_path.empty()) return;
  const auto remark = [&, range = detail::text(lowest, " to ", highest)](const auto&... pieces) {
    naming_note_ = note_on(source_->names_path, "warning: it has ", naming.names.size(),
                           " names, and the labels run from ", range, pieces...);
  };
  if (named.empty()) {
    remark(", so it is not used");
  } else if (!naming.start) {
    remark(", so they can be matched in two ways. '", naming.names[0], "' is taken as label ", first_label,
           "; --first-label ", 1 - first_label, " makes it label ", 1 - first_label);
  } else if (!source_->names.first_label && first_label + std::ssize(named) > highest + 1) {
    remark("; '", named[0], "' is taken as label ", first_label, ". If it is a title, remove it");
  }
}

void Images::number_labels(const std::vector<std::string>& names, int64_t first_label) {
  const int64_t last = first_label + std::ssize(names) - 1;
  for (int64_t index = 0; stored_labels_->first < first_label || stored_labels_->second > last; ++index) {
    const int64_t label = source_->label(index);
    if (first_label <= label && label <= last) continue;
    detail::fail(source_->place(index), "its label is ", label, ", but the ", names.size(),
                 " classes are numbered from ", first_label, " to ", last, ".");
  }
  labels_.resize(stored_labels_->second + 1);
  std::iota(labels_.begin(), labels_.end(), -first_label);
  classes_ = names;
}

void Images::use_classes(const std::vector<std::string>& names, int64_t first_label) {
  stored_labels_ ? match_stored_labels(names, first_label) : match_named_labels(names, first_label);
}

// Another list may have the same names in another order.
void Images::match_stored_labels(const std::vector<std::string>& names, int64_t first_label) {
  const auto [lowest, highest] = *stored_labels_;
  const Naming naming(source_->names, *stored_labels_);
  const int64_t start = naming.start.value_or(first_label);
  const Names own = naming.from(start, highest);
  if (names != classes_) naming_note_.clear();
  if (own.empty() || start > lowest || own == names || is_count(own[0])) return number_labels(names, first_label);
  const ClassFinder finder(names);
  std::vector<int64_t> labels(highest + 1);
  bool all_found = true, moved = false;
  for (int64_t label = lowest; label <= highest; ++label) {
    const std::string& name = own[label - start];
    const int64_t place = label - first_label;
    labels[label] = 0 <= place && place < std::ssize(names) && names[place] == name ? place : finder.find(name);
    all_found = all_found && labels[label] >= 0;
    moved = moved || labels[label] != place;
  }
  if (!all_found) {
    number_labels(names, first_label);
    if (!is_count(names[0]))
      naming_note_ =
          note_on(path(), "warning: its classes have other names than the model's, so they are matched by number");
    return;
  }
  if (moved)
    naming_note_ = note_on(path(), "its classes have other numbers than the model's, so they are matched by name");
  labels_ = std::move(labels);
  classes_ = names;
}

// Classes that are called "0", "1" and so on may be the places of the model's named ones.
void Images::match_named_labels(const std::vector<std::string>& names, int64_t first_label) {
  const Names& own = source_->classes;
  const ClassFinder finder(names);
  std::vector<int64_t> labels(own.size());
  std::transform(own.begin(), own.end(), labels.begin(), [&](const std::string& name) { return finder.find(name); });
  const bool unmatched =
      std::all_of(labels.begin(), labels.end(), [](int64_t label) { return label == ClassFinder::none; });
  const bool places =
      !names.empty() && std::all_of(own.begin(), own.end(), is_count) &&
      (is_count(names[0]) ? first_label == 1 && names == numbered_classes(0, std::ssize(names) - 1) : unmatched);
  naming_note_.clear();
  if (places) {
    std::transform(own.begin(), own.end(), labels.begin(), [](const std::string& name) { return std::stoll(name); });
    const auto [lowest, highest] = std::minmax_element(labels.begin(), labels.end());
    const bool certain = *lowest == 0 || *highest == std::ssize(names);
    const int64_t first = certain ? std::min<int64_t>(*lowest, 1) : first_label;
    naming_note_ = note_on(path(), certain ? "" : "warning: ", "its labels are numbers, and ", first, " is taken as '",
                           names[0], "'", certain ? "" : detail::text("; --first-label ", 1 - first, " changes that"));
    for (int64_t& label : labels) label = label - first < std::ssize(names) ? label - first : ClassFinder::none;
  }
  for (size_t i = 0; i < own.size(); ++i) {
    require(labels[i] != ClassFinder::several, path(), "the model has several classes named '", printable(own[i]),
            "'. Give each a name of its own.");
    require(labels[i] >= 0, path(), "the class '", printable(own[i]), "' is not among the ", names.size(),
            " classes of the model (", printable(first_few(names)), "). Rename it, or remove its images.");
  }
  labels_ = std::move(labels);
  classes_ = names;
}

const std::string& Images::labelling() const { return source_->labelling; }

std::vector<std::string> Images::notes() const {
  std::vector<std::string> all = source_->notes;
  if (!naming_note_.empty()) all.push_back(naming_note_);
  return all;
}

const std::vector<std::string>& Images::foreign_files() const { return source_->foreign; }
const std::string& Images::path() const { return source_->path; }
bool Images::has_own_size() const { return source_->natural.has_value(); }
int64_t Images::size() const { return source_->size(); }

int64_t Images::checked(int64_t index) const {
  require(0 <= index && index < size(), source_->path, "there is no sample ", index, " among ", size(), ".");
  return index;
}

int64_t Images::label(int64_t index) const { return labels_[source_->label(checked(index))]; }
std::string Images::place(int64_t index) const { return source_->place(checked(index)); }

Sample Images::sample(int64_t index, Random& random) const {
  preprocessing.check();
  Tensor pixels = source_->crop(checked(index), preprocessing, {augmentation, variations}, random);
  return {vary(std::move(pixels), variations, preprocessing, random), Tensor::from<int64_t>({}, {label(index)})};
}

Batch Images::finish(Batch batch) const { return {normalize(batch.inputs, preprocessing), batch.targets}; }

}  // namespace spool::data

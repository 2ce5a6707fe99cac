// Images, and which name belongs to which label.
#include <spool/data/images.hpp>

#include <numeric>
#include <spool/data/formats/image_source.hpp>
#include <spool/data/formats/storage.hpp>
#include <spool/data/layout/names.hpp>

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

/// The label that stands for the first of a model's classes.
int64_t first_of(const std::string& path, std::pair<int64_t, int64_t> labels, const Names& names,
                 std::optional<int64_t> given) {
  if (given) return *given;
  require(labels.first == 0 || labels.second >= std::ssize(names), path, "its labels run from ", labels.first, " to ",
          labels.second, ", so the model's ", names.size(), " classes could be numbered from 0 or from 1. Pass ",
          option("first_label", "0"), ", or, as for ImageNet's records, ", option("first_label", "1"), ".");
  return labels.first == 0 ? 0 : 1;
}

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
  if (!stored_labels_ || has_own_size()) return 0;
  const auto [lowest, highest] = *stored_labels_;
  const Naming naming(source_->names, *stored_labels_);
  if (naming.names.empty()) return lowest == 1 ? 1 : 0;
  const bool fits =
      naming.start && (source_->names.first_label || *naming.start + std::ssize(naming.names) <= highest + 1);
  require(fits, source_->names_path, "it has ", naming.names.size(), " names, and the labels run from ", lowest, " to ",
          highest, ", so they can be matched in two ways. Remove a title, if it has one, or give the label of '",
          printable(naming.names[0]), "', as in ", option("first_label", lowest == 0 ? "0" : "1"), ".");
  return lowest > 0 && (naming.start == 1 || source_->names.begins_with_placeholder()) ? 1 : 0;
}

void Images::count_labels_from(int64_t first_label) {
  require(stored_labels_.has_value(), source_->path, "its classes have names, so there is no first label to set.");
  const int64_t highest = stored_labels_->second;
  const Names named = Naming(source_->names, *stored_labels_).from(first_label, highest);
  number_labels(named.empty() ? numbered_classes(first_label, highest) : named, first_label);
  const bool unused = named.empty() && !source_->names_path.empty();
  naming_note_ =
      unused ? note_on(source_->names_path, "it has too few names for the label ", highest, ", so it is not used") : "";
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

void Images::use_classes(const std::vector<std::string>& names, std::optional<int64_t> first_label) {
  naming_note_.clear();
  stored_labels_ ? match_stored_labels(names, first_label) : match_named_labels(names, first_label);
}

// A list beside the data may have the model's names in another order.
void Images::match_stored_labels(const std::vector<std::string>& names, std::optional<int64_t> first_label) {
  const auto [lowest, highest] = *stored_labels_;
  const Naming naming(source_->names, *stored_labels_);
  const auto first = [&] {
    return has_own_size() ? first_label.value_or(0) : first_of(path(), *stored_labels_, names, first_label);
  };
  const int64_t start = naming.start ? *naming.start : first();
  const Names own = naming.from(start, highest);
  if (own.empty() || start > lowest || is_count(own[0]) || is_count(names[0])) return number_labels(names, first());

  const ClassFinder finder(names);
  labels_.assign(highest + 1, 0);
  for (int64_t label = lowest; label <= highest; ++label) {
    const std::string& name = own[label - start];
    const int64_t place = label - first_label.value_or(start);  // it tells two classes of one name apart
    labels_[label] = 0 <= place && place < std::ssize(names) && names[place] == name ? place : finder.find(name);
    require(labels_[label] >= 0, path(), "its class '", printable(name), "' is not among the model's (",
            first_few(names), "). If the model has the same classes in the same order, give it these names with ",
            option("labels", source_->names_path), ".");
  }
  classes_ = names;
}

// Classes that are called "0", "1" and so on may be the places of the model's named ones.
void Images::match_named_labels(const std::vector<std::string>& names, std::optional<int64_t> first_label) {
  const Names& own = source_->classes;
  const ClassFinder finder(names);
  std::vector<int64_t> labels(own.size());
  std::transform(own.begin(), own.end(), labels.begin(), [&](const std::string& name) { return finder.find(name); });
  const bool unmatched = std::count(labels.begin(), labels.end(), ClassFinder::none) == std::ssize(labels);
  if (std::all_of(own.begin(), own.end(), is_count) &&
      (unmatched ? !is_count(names.at(0)) : names == numbered_classes(0, std::ssize(names) - 1))) {
    std::transform(own.begin(), own.end(), labels.begin(), [](const std::string& name) { return std::stoll(name); });
    const auto [lowest, highest] = std::minmax_element(labels.begin(), labels.end());
    const int64_t first = first_of(path(), {*lowest, *highest}, names, *lowest == 0 ? 0 : first_label);
    if (unmatched || first > 0)
      naming_note_ = note_on(path(), "its labels are numbers, and ", first, " is taken as '", names[0], "'");
    for (int64_t& label : labels) label = label - first < std::ssize(names) ? label - first : ClassFinder::none;
  }
  for (size_t i = 0; i < own.size(); ++i) {
    require(labels[i] != ClassFinder::several, path(), "the model has several classes named '", printable(own[i]),
            "'. Give each a name of its own.");
    require(labels[i] >= 0, path(), "the class '", printable(own[i]), "' is not among the ", names.size(),
            " classes of the model (", first_few(names), "). Rename it, or remove its images.");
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

uint64_t Images::digest(int64_t index) const {
  if (!has_own_size()) return digest_encoded(place(index), source_->encoded(index));
  Random unused;
  return digest_of(source_->crop(checked(index), *source_->natural, {}, unused));
}

std::optional<Levels> Images::find_levels() const {
  const auto levels_of = [&](int64_t index) -> std::optional<Levels> {
    try {
      return is_among(ending_of(place(index)), " .jpg .jpeg ") ? std::nullopt
                                                               : levels_encoded(place(index), source_->encoded(index));
    } catch (const BadSample&) {  // it is reported where it is used
      return std::nullopt;
    }
  };
  const int64_t looks = has_own_size() ? 0 : std::min<int64_t>(size(), is_local(path()) ? 64 : 4);
  std::optional<Levels> all;
  for (int64_t look = 0; look < looks && !all; ++look) all = levels_of(look * size() / looks);
  for (int64_t index = 0; all && index < size(); ++index) {
    const Levels own = levels_of(index).value_or(*all);
    all = {std::min((*all)[0], own[0]), std::max((*all)[1], own[1])};
  }
  return all && (*all)[0] < (*all)[1] ? all : std::nullopt;
}

Sample Images::sample(int64_t index, Random& random) const {
  preprocessing.check();
  return {source_->crop(checked(index), preprocessing, augmentation, random),
          Tensor::from<int64_t>({}, {label(index)})};
}

Batch Images::finish(Batch batch) const { return {normalize(batch.inputs, preprocessing), batch.targets}; }

}  // namespace spool::data

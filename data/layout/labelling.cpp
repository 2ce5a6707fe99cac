#include <spool/data/layout/labelling.hpp>

#include <algorithm>
#include <spool/data/formats/storage.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/data/layout/names.hpp>
#include <utility>

namespace spool::data {

using detail::fail;
using detail::require;

namespace {

/// More files of one kind in a folder are notes on single pictures.
constexpr int64_t most_tables = 20;

size_t slot(Split split) { return static_cast<size_t>(split); }

/// Without ".gz".
std::string kind_of(const std::string& path) {
  return ending_of(ending_of(path) == ".gz" ? path.substr(0, path.size() - 3) : path);
}

/// spool's own answers are no truth, nor are the made-up labels of Kaggle's sample submission.
bool holds_guesses(const Table& table) {
  const Cells& header = table.header.empty() && !table.rows.empty() ? table.rows[0].cells : table.header;
  return has_word(name_of(table.path), " submission ") ||
         std::count(header.begin(), header.end(), "top.probability") > 0 ||
         (header.size() > 2 && header[0] == "file" && header[2] == "probability") ||
         header == Cells{"file", "predicted_value"};
}

bool mentions_pictures(const std::string& path) {
  const std::string start = lowercase(file_system(path).read(path, 0, 16 << 20));
  constexpr std::array endings{".jpg", ".jpeg", ".png", ".webp", ".bmp"};
  return std::any_of(endings.begin(), endings.end(),
                     [&](const char* ending) { return start.find(ending) != std::string::npos; });
}

class PictureFiles : public EncodedImages {
 public:
  std::vector<std::shared_ptr<const Folder>> roots;
  std::vector<Picture> pictures;

  int64_t size() const override { return std::ssize(pictures); }
  int64_t label(int64_t index) const override { return pictures[index].label; }
  std::string place(int64_t index) const override { return pictures[index].path(); }
  std::string encoded(int64_t index) const override { return read_encoded(place(index)); }
};

}  // namespace

Labelling::Labelling(std::vector<std::shared_ptr<const Folder>> roots, std::vector<Place> places,
                     const LayoutOptions& options, std::vector<std::string>& notes)
    : roots_(std::move(roots)), places_(std::move(places)), options_(options), notes_(notes) {
  std::array<std::vector<Place*>, 3> by_split;
  std::set<std::string> known(options.classes.begin(), options.classes.end());
  for (Place& place : places_) by_split[slot(*place.split)].push_back(&place);
  for (const std::vector<Place*>& own : by_split) {
    find_classes(own, known, options.class_depth);
    std::set<std::string> names;
    for (const Place* place : own) {
      if (place->class_folder != nullptr) names.insert(place->class_folder->name);
    }
    if (names.empty()) continue;
    has_class_folders_[slot(*own[0]->split)] = names.size() > 1 || known.contains(*names.begin());
    if (known.empty() && names.size() > 1) known = names;
  }

  for (const Place& place : places_) {
    place_of_[place.folder] = &place;
    if (has_class_folders_[slot(*place.split)]) class_folders_.insert(place.class_folder);
  }
  for (const auto& root : roots_) add_pictures(*root);

  if (options.label_files.empty()) {
    for (const auto& root : roots_) find_tables(*root, false);
  } else if (options.label_files != std::vector<std::string>{"none"}) {
    for (const std::string& path : options.label_files) candidates_.emplace_back(path, nullptr);
  }
  std::stable_sort(candidates_.begin(), candidates_.end(), [](const auto& a, const auto& b) {  // the test's last
    return split_named(name_of(a.first)) != Split::test && split_named(name_of(b.first)) == Split::test;
  });
  for (const auto& [path, folder] : candidates_) follow_table(path, folder);
  indexes_.clear();
  for (const std::vector<Place*>& own : by_split) follow_folders(own);
}

// The order of the samples decides a run's bits, so it must not change: a folder sorts among the files beside it.
void Labelling::add_pictures(const Folder& folder) {
  const auto place = place_of_.find(&folder);
  auto inner = folder.folders.begin();
  for (int32_t number = 0; place != place_of_.end() && number < folder.pictures.size(); ++number) {
    while (inner != folder.folders.end() && name_of(inner->path) < folder.pictures[number]) add_pictures(*inner++);
    pictures_.push_back({&folder, number, -1, *place->second->split});
  }
  while (inner != folder.folders.end()) add_pictures(*inner++);
}

void Labelling::find_tables(const Folder& folder, bool in_class) {
  std::map<std::string, int64_t> counts;
  for (const std::string& file : folder.files) ++counts[kind_of(file)];
  for (const std::string& file : folder.files) {
    const std::string kind = kind_of(file), name = lowercase(name_of(file));
    if (counts[kind] > most_tables || name.starts_with("readme") || name.starts_with("licen")) continue;
    if (is_among(kind, " .csv .tsv .jsonl ") || (kind == ".txt" && !in_class)) candidates_.emplace_back(file, &folder);
    const bool workbook = is_among(kind, " .xlsx .xlsm .xls .ods .numbers .parquet .mat ");
    require(
        in_class || !(workbook || (is_among(kind, " .json .xml ") && counts[kind] <= 3 && mentions_pictures(file))),
        file,
        "this may hold the labels, but spool cannot read it. Save it as CSV, with a column of files and one of labels. "
        "If the folders are the classes, pass ",
        option("label_file", "none"), ".");
  }
  for (const Folder& inner : folder.folders) {
    find_tables(inner, in_class || class_folders_.contains(&inner));
  }
}

// Splits often have files of the same names. So a row for a split looks among that split's pictures. Only a path may
// lead it to another's, unless its split has no folder of its own.
PictureIndex::Match Labelling::find(const std::string& cell, const Folder* scope, std::optional<Split> split) {
  const auto admits = [&](const Folder& folder, std::optional<Split> only) {
    return (scope == nullptr || folder.is_within(*scope)) && (!only || place_of_.at(&folder)->split == only);
  };
  const auto index = [&](std::optional<Split> only) -> const PictureIndex& {
    return indexes_
        .try_emplace({scope, only}, pictures_, [&](const Picture& picture) { return admits(*picture.folder, only); })
        .first->second;
  };
  if (split && !index(split).empty()) {
    const PictureIndex::Match own = index(split).find(cell);
    if (own.picture >= 0 || cell.find_first_of("/\\") == std::string::npos) return own;
  }
  const PictureIndex::Match any = index(std::nullopt).find(cell);
  return any.picture >= 0 || split ? any : index(Split::training).find(cell);
}

/// `folder` is null for a table that the user has named.
void Labelling::follow_table(const std::string& path, const Folder* folder) {
  const bool given = folder == nullptr, notes_only = !given && kind_of(path) == ".txt";
  while (folder != nullptr && !folder->filled) folder = folder->parent;  // as from "annotations"
  const bool beside_classes = std::any_of(places_.begin(), places_.end(), [&](const Place& place) {
    return !given && has_class_folders_[slot(*place.split)] && place.folder->is_within(*folder);
  });
  const std::string way_out =
      beside_classes ? " If the folders are the classes, pass " + option("label_file", "none") + "." : "";

  Table table;
  LabelTable found;
  try {
    table = read_table(path, options_.table.encoding);
    if (!given && holds_guesses(table))
      return notes_.push_back(note_on(path, "it holds predictions, so it is not used"));
    if (table.width < 2 && label_in_order(table)) return;
    const auto folder_class = [&](int64_t picture) {
      const Place& place = *place_of_.at(pictures_[picture].folder);
      return !given && place.class_folder != nullptr && class_folders_.contains(place.class_folder)
                 ? place.class_folder->name
                 : "";
    };
    found = read_label_table(
        table, {options_, [&](const std::string& cell, auto split) { return find(cell, folder, split); }, folder_class,
                heading_});
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    if (!notes_only) throw Error(error.what() + way_out);
    return unused_.push_back(error.what());
  }

  if (found.rows.empty()) {
    const std::string why = "no column names the images" +
                            (table.rows.empty() ? ""
                                                : ". The columns are " + table.overview() +
                                                      ", and the images have names such as " + pictures_[0].path());
    const auto lists_classes = [&](const Table::Row& row) {
      return std::any_of(places_.begin(), places_.end(), [&](const Place& place) {
        return place.class_folder != nullptr &&
               std::count(row.cells.begin(), row.cells.end(), place.class_folder->name) > 0;
      });
    };
    const bool harmless = notes_only || table.rows.empty() ||
                          (table.rows.size() <= places_.size() + 1 && lists_classes(table.rows.back()));
    require(!given && (harmless || !beside_classes), path, why, ".", way_out);
    return unused_.push_back(note_on(path, why));
  }

  const Place& first = *place_of_.at(pictures_[found.rows[0].match.picture].folder);
  const bool contradicts =
      !given && has_class_folders_[slot(*first.split)] && !found.description.empty() && !found.repeats_folders;
  if (contradicts && notes_only && !has_word(name_of(path), " label labels ")) return;
  require(!contradicts, first.top->path, "its folders could be the classes, but ", found.description,
          " gives their images other labels. Pass ", option("label_file", path), " for those, or ",
          option("label_file", "none"), " for the folders.");
  const bool labels = !found.description.empty() && !found.repeats_folders;
  const int64_t rows = found.lost + std::ssize(found.rows);
  if (notes_only && 2 * found.lost > rows && !labels) return;
  require(!labels || options_.skips_lost_rows || found.lost <= std::max<int64_t>(rows / 10, 1), path, found.lost,
          " of its ", rows, " rows name no single image here, the first in ", found.first_lost,
          ". The images have names such as ", pictures_[0].path(), ". If only some images are meant to be there, pass ",
          option("bad_files", "skip"), ".");
  if (labels && found.lost > 0)
    table.note(detail::text("rows that name no image here: ", found.lost, ", the first in ", found.first_lost));
  notes_.insert(notes_.end(), table.notes.begin(), table.notes.end());
  take(path, found, labels);
}

/// A label a line, for a split's pictures in the order of their names, as in TensorFlow's list for ImageNet. Numbers
/// are not taken so, since ImageNet's own list numbers the classes in another order.
bool Labelling::label_in_order(const Table& table) {
  const std::optional<Split> split = split_named(name_of(table.path));
  if (!split || has_class_folders_[slot(*split)] || table.rows.empty()) return false;
  const std::string& last = table.rows.back()[0];
  if (is_count(last) || last.find(' ') != std::string::npos || find(last, nullptr, split).picture >= 0) return false;
  LabelTable found{.description = table.path + ", line by line in the order of the images' names"};
  for (int64_t i = 0; i < std::ssize(pictures_); ++i) {
    if (pictures_[i].split != split) continue;
    const size_t row = found.rows.size();
    if (row == table.rows.size() || (row > 0 && pictures_[i].name().size() != pictures_[i - 1].name().size()))
      return false;
    found.rows.push_back({{i, 1}, table.rows[row].line, split, table.rows[row][0]});
  }
  if (found.rows.size() == table.rows.size()) take(table.path, found, true);
  return found.rows.size() == table.rows.size();
}

void Labelling::take(const std::string& path, const LabelTable& table, bool labels) {
  const auto is_as_first = [&](const LabelTable::Row& row) { return row.label == table.rows[0].label; };
  const bool blank_form = table.rows.size() > 1 &&
                          table.rows[0].split.value_or(pictures_[table.rows[0].match.picture].split) == Split::test &&
                          std::all_of(table.rows.begin(), table.rows.end(), is_as_first);
  tables_.push_back(path);
  origins_.resize(pictures_.size());
  if (labels && heading_.empty()) heading_ = table.heading;
  for (const LabelTable::Row& row : table.rows) {
    Picture& picture = pictures_[row.match.picture];
    picture.split =
        std::max(picture.split, row.split.value_or(Split::training));  // what any list holds out is not trained on
    if (!labels || blank_form) continue;
    descriptions_[slot(picture.split)].insert(table.description);
    descriptions_[slot(*place_of_.at(picture.folder)->split)].insert(table.description);
    Origin& origin = origins_[row.match.picture];
    if (row.label.empty() || origin.agreement > row.match.agreement) continue;
    const bool adds = options_.answer == Answer::labels && origin.agreement == row.match.agreement &&
                      picture.label >= 0 && tables_[origin.table] == path;
    const int32_t label = number_of(adds ? names_[picture.label] + "|" + row.label : row.label);
    if (origin.agreement == row.match.agreement && picture.label != label && !adds) {
      require(tables_[origin.table] != path, path, "lines ", origin.line, " and ", row.line, " give ", picture.path(),
              " different labels, but an image may have one. Remove one of them, or pass ",
              option("task", "multi-label"), ".");
      fail(picture.path(), tables_[origin.table], " and ", path, " give it different labels. Choose one, as in ",
           option("label_file", path), ".");
    }
    picture.label = label;
    origin = {static_cast<int32_t>(tables_.size()) - 1, static_cast<int32_t>(row.line), row.match.agreement};
  }
}

/// "Frog" and "frog " are one class, under the name that comes first. Single letters keep their case.
int32_t Labelling::number_of(const std::string& name) {
  const std::string key = !is_utf8(name) ? name : code_points(name).size() == 1 ? name : normalize_text(name);
  const auto [place, fresh] = numbers_.emplace(key, names_.size());
  if (fresh) names_.push_back(name);
  return place->second;
}

/// For the places of one split, unless a table has labelled it.
void Labelling::follow_folders(const std::vector<Place*>& places) {
  if (places.empty() || !descriptions_[slot(*places[0]->split)].empty()) return;
  // A lone folder is a class only in the one split that has to tell the classes.
  if (!has_class_folders_[slot(*places[0]->split)] && !names_.empty()) return;
  check_classes(places, options_.class_depth.has_value());
  const Folder* last = nullptr;
  int32_t label = -1;
  for (Picture& picture : pictures_) {
    const Place& place = *place_of_.at(picture.folder);
    if (place.split != places[0]->split || place.class_folder == nullptr) continue;
    if (std::exchange(last, place.class_folder) != place.class_folder) label = number_of(last->name);
    picture.label = label;
  }
}

bool Labelling::has(Split split) const {
  return std::any_of(pictures_.begin(), pictures_.end(), [&](const Picture& picture) {
    return picture.split == split && (picture.label >= 0 || split != Split::test);
  });
}

SourcePointer Labelling::open(Split split) const {
  const auto source = std::make_shared<PictureFiles>();
  const Picture* unlabelled = nullptr;
  int64_t strays = 0;
  std::set<int32_t> used;
  std::set<const Folder*> folders;
  for (const Picture& picture : pictures_) {
    if (picture.split != split) continue;
    if (picture.label < 0 && strays++ == 0) unlabelled = &picture;
    if (picture.label < 0) continue;
    source->pictures.push_back(picture);
    used.insert(picture.label);
    folders.insert(picture.folder);
  }
  const std::set<std::string>& tables = descriptions_[slot(split)];
  if (used.empty() || (tables.empty() && strays > stray_pictures)) {
    const Folder& folder = *(unlabelled != nullptr ? unlabelled : &pictures_[0])->folder;
    std::string reasons;
    for (const std::string& line : unused_) reasons += "\n" + line;
    fail(folder.path,
         "the images here are in no class folder, and no table beside them has their labels. Put each class's images "
         "in a folder of its own, or name a table of files and labels with ",
         option("label_file"), ".",
         split != Split::training ? " To train without them, pass " + option("val_data", "none") + "."
         : folder.depth > 0
             ? " If this folder is a class, pass " + option("class_depth", std::to_string(folder.depth)) + "."
             : "",
         reasons);
  }

  std::vector<int32_t> order(used.begin(), used.end());
  const auto is_integer = [&](int32_t label) {
    return is_count(names_[label].substr(names_[label].starts_with('-') ? 1 : 0));
  };
  const bool by_value = !tables.empty() && std::all_of(order.begin(), order.end(), is_integer);
  std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) {
    return by_value ? std::pair(std::stoll(names_[a]), a) < std::pair(std::stoll(names_[b]), b) : names_[a] < names_[b];
  });
  std::vector<int32_t> renumbered(names_.size());
  for (const int32_t label : order) {
    renumbered[label] = static_cast<int32_t>(source->classes.size());
    source->classes.push_back(names_[label]);
  }
  for (Picture& picture : source->pictures) picture.label = renumbered[picture.label];
  std::stable_sort(source->pictures.begin(), source->pictures.end(),
                   [](const Picture& a, const Picture& b) { return a.label < b.label; });

  std::map<std::string, int64_t> others;
  for (const Folder* folder : folders) {
    source->foreign.insert(source->foreign.end(), folder->foreign.begin(), folder->foreign.end());
    for (const std::string& file : folder->files)
      others[ending_of(file)] += std::count(tables_.begin(), tables_.end(), file) == 0 ? 1 : 0;
  }
  std::sort(source->foreign.begin(), source->foreign.end());
  const Folder* top = place_of_.at(source->pictures[0].folder)->top;
  while (!source->pictures.back().folder->is_within(*top) && top->parent != nullptr) top = top->parent;
  source->roots = roots_;
  source->path = top->path;
  source->labelling = tables.empty() ? "class folders" : first_few({tables.begin(), tables.end()});
  if (strays > 0)
    source->notes.push_back(
        note_on(top->path, "images without a label, which are not used: ", strays, ", such as ", unlabelled->path()));
  std::vector<std::string> counts;
  for (const auto& [ending, count] : others) {
    if (count > 0) counts.push_back(detail::text(count, " ", ending.empty() ? "without an ending" : ending));
  }
  if (!counts.empty())
    source->notes.push_back(note_on(top->path, "files that are no images, and are not used: ", first_few(counts)));
  return source;
}

}  // namespace spool::data

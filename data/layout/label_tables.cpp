#include <spool/data/layout/label_tables.hpp>

#include <spool/data/formats/storage.hpp>

namespace spool::data {

using detail::require;

namespace {

std::optional<Role> role_named(const std::string& name) {
  const std::optional<PartName> part = part_named(name);
  return part ? std::optional(part->role) : std::nullopt;
}

bool is_integer(const std::string& label) {
  return is_count(std::string_view(label).substr(label.starts_with('-') ? 1 : 0));
}

bool is_fraction(const std::string& label) {
  const size_t point = label.find_first_of(".,");
  return point != std::string::npos && is_integer(label.substr(0, point)) && point + 1 < label.size() &&
         label.find_first_not_of("0123456789", point + 1) == std::string::npos;
}

/// How many rows have some fault, and the first of them.
struct Tally {
  int64_t count = 0;
  std::string first = {};

  void add(const Table::Row& row, const std::string& cell) {
    if (count++ == 0) first = detail::text("line ", row.line, " (", printable(cell.substr(0, 100)), ")");
  }
  void report(Table& table, const char* fault) const {
    if (count > 0)
      table.note(
          detail::text("warning: rows that ", fault, ", and are passed over: ", count, ", the first in ", first));
  }
};

}  // namespace

TableLabels::TableLabels(std::vector<Part> parts, TableOptions options)
    : parts_(std::move(parts)), options_(std::move(options)) {
  for (const Part& part : parts_) indexes_.emplace_back(part.folder);
}

// Parts often have files of the same names. So val.csv is for the folder of validation images if there is one, and
// train.csv never is.
TableLabels::Match TableLabels::match(std::string cell, std::optional<Role> table_role) const {
  std::replace(cell.begin(), cell.end(), '\\', '/');
  const bool has_own = table_role == Role::training || std::any_of(parts_.begin(), parts_.end(), [&](const Part& part) {
                         return part.role == table_role;
                       });
  Match best;
  for (int64_t part = 0; part < std::ssize(parts_); ++part) {
    const int64_t picture = indexes_[part].find(cell);
    if (picture < 0) continue;
    const int agreement = indexes_[part].agreement(cell, picture);
    if (has_own && parts_[part].role != table_role && agreement < 2) continue;
    const bool yields = best.part >= 0 && parts_[best.part].kind == Part::Kind::class_folders;
    if (agreement > best.agreement || (agreement == best.agreement && (yields || parts_[part].role == table_role)))
      best = {part, picture, agreement};
  }
  return best;
}

void TableLabels::add(Role role, const Match& match, const std::string& label, int64_t line) {
  const int64_t number = labels_.emplace(detail::compose(label), labels_.size()).first->second;
  rows_[static_cast<int>(role)].push_back({match, number, std::ssize(tables_) - 1, line});
  covered_.insert(parts_[match.part].role);
}

std::optional<std::string> TableLabels::read(const std::string& path) {
  Table table = read_table(path, options_.encoding);
  const std::optional<Role> table_role = role_named(name_of(path).substr(0, name_of(path).find('.')));
  const auto find = [&](std::string_view cell) {
    const Match found = match(std::string(cell), table_role);
    return found.part < 0 ? -1 : found.picture * std::ssize(parts_) + found.part;
  };
  const bool single = table.width < 2 && std::none_of(table.rows.begin(), table.rows.end(), [](const Table::Row& row) {
                        return row[0].find(' ') != std::string::npos;
                      });
  if (single && !table.rows.empty() && (find(table.rows.back()[0]) < 0 || is_count(table.rows.back()[0])))
    return read_in_order(table);
  if (table.width < 2 && !single) split_at_spaces(table);
  const std::optional<LabelColumns> columns = find_label_columns(table, options_.columns, find);
  if (!columns) return "it has no column that names the images, with labels beside it";

  std::vector<std::pair<Match, const Table::Row*>> found;
  Tally absent;
  Tally unlabelled;
  for (const Table::Row& row : table.rows) {
    const Match picture = match(row[columns->file], columns->role_of(row) ? columns->role_of(row) : table_role);
    if (picture.part < 0) absent.add(row, row[columns->file]);
    if (picture.part >= 0) found.emplace_back(picture, &row);
  }
  if (found.empty() ||
      (std::ssize(found) < absent.count && 2 * std::ssize(found) < indexes_[found[0].first.part].files.size()))
    return detail::text("only ", found.size(), " of its ", table.rows.size(), " rows name one of the images");
  std::vector<std::string> labels;
  labels.reserve(found.size());
  for (const auto& [picture, row] : found) labels.push_back(columns->label_of(table, *row));
  const std::set<std::string_view> different(labels.begin(), labels.end());
  const auto fraction = std::find_if(labels.begin(), labels.end(), is_fraction);
  require(fraction == labels.end() || !options_.columns.empty(), path, "column ", table.title(columns->labels[0]),
          " holds fractions such as ", fraction == labels.end() ? "" : *fraction,
          ", which are no classes. If they are, pass --columns ", columns->file + 1, ",", columns->labels[0] + 1, ".");
  if (different.size() == 1 &&
      (labels[0].empty() || (labels.size() > 1 && parts_[found[0].first.part].role == Role::test)))
    return labels[0].empty() ? "its labels are empty"
                             : "it gives every test image the same label, as a blank form does";

  tables_.push_back(path);
  descriptions_.push_back(columns->labels.size() > 1 ? path + ", a column for each class"
                                                     : path + ", column " + table.title(columns->labels[0]));
  named_ = named_ || columns->named;
  for (size_t i = 0; i < found.size(); ++i) {
    const auto& [picture, row] = found[i];
    const Role folder = parts_[picture.part].role;
    const Role role = columns->role_of(*row).value_or(table_role.value_or(folder));
    labels[i].empty() ? unlabelled.add(*row, (*row)[columns->file])
                      : add(role == Role::training ? folder : role, picture, labels[i], row->line);
  }
  absent.report(table, "name no single image here");
  unlabelled.report(table, "have no label");
  notes.insert(notes.end(), table.notes.begin(), table.notes.end());
  return std::nullopt;
}

/// A label a line for the pictures in the order of their names, as TensorFlow's list for ImageNet's validation has.
std::optional<std::string> TableLabels::read_in_order(const Table& table) {
  for (int64_t part = std::ssize(parts_) - 1; part >= 0; --part) {
    const PictureFiles& files = indexes_[part].files;
    if (files.size() != std::ssize(table.rows) || role_named(name_of(table.path)) != parts_[part].role) continue;
    // ImageNet's ground truth numbers its classes in an order of its own.
    if (is_count(table.rows[0][0]) && parts_[part].role != Role::training)
      return "it has numbers alone, and which class each means is not certain";
    for (int64_t i = 0; i < files.size(); ++i) {
      if (files.name(i).size() != files.name(0).size())
        return "it has labels without files, and the order of the images is not certain";
    }
    tables_.push_back(table.path);
    descriptions_.push_back(table.path + ", line by line in the order of the images' names");
    for (int64_t i = 0; i < files.size(); ++i)
      add(parts_[part].role, {part, i, 1}, table.rows[i][0], table.rows[i].line);
    return std::nullopt;
  }
  return "it has one column, but a row needs a file and its label";
}

/// One for each picture, in the order of the pictures.
std::vector<TableLabels::Row> TableLabels::distinct_rows(Role role, std::vector<std::string>& notes_on_them) const {
  const auto picture_of = [](const Row& row) { return std::pair(row.match.part, row.match.picture); };
  std::vector<Row> rows = rows_[static_cast<int>(role)];
  std::stable_sort(rows.begin(), rows.end(), [&](const Row& a, const Row& b) {
    return std::pair(picture_of(a), -a.match.agreement) < std::pair(picture_of(b), -b.match.agreement);
  });
  std::vector<Row> distinct;
  for (const Row& row : rows) {
    if (distinct.empty() || picture_of(distinct.back()) != picture_of(row)) {
      distinct.push_back(row);
      continue;
    }
    const Row& first = distinct.back();
    if (first.label == row.label || first.match.agreement > row.match.agreement) continue;
    require(first.table != row.table, tables_[row.table], "lines ", first.line, " and ", row.line, " give ",
            path_of(row.match), " different labels, but an image may have one. Remove one of them.");
    detail::fail(path_of(row.match), tables_[first.table], " and ", tables_[row.table],
                 " give it different labels. Choose one, as in --label-file ", shell_word(tables_[first.table]), ".");
  }
  if (distinct.size() < rows.size())
    notes_on_them.push_back(note_on(tables_[rows[0].table],
                                    "rows that repeat an image, and are passed over: ", rows.size() - distinct.size()));
  return distinct;
}

SourcePointer TableLabels::open(Role role, const std::string& path) const {
  std::vector<std::string> own_notes;
  const std::vector<Row> rows = distinct_rows(role, own_notes);
  std::vector<PictureFiles> by_label(labels_.size());
  std::set<std::string> foreign, descriptions;
  for (const PictureIndex& index : indexes_) foreign.insert(index.files.foreign.begin(), index.files.foreign.end());
  std::set<int64_t> folders, tables;
  for (const Row& row : rows) {
    const std::string file = path_of(row.match);
    by_label[row.label].add(file);
    if (foreign.contains(file)) by_label[row.label].foreign.push_back(file);
    folders.insert(row.match.part);
    if (tables.insert(row.table).second) descriptions.insert(descriptions_[row.table]);
  }

  for (const int64_t part : folders) {
    std::vector<int> roles(indexes_[part].files.size());  // a bit for each
    for (size_t other = 0; other < rows_.size(); ++other) {
      for (const Row& row : rows_[other]) {
        if (row.match.part == part) roles[row.match.picture] |= 1 << other;
      }
    }
    const int both = 1 << static_cast<int>(Role::training) | 1 << static_cast<int>(role);
    const auto none = std::count(roles.begin(), roles.end(), 0),
               leaked = std::count_if(roles.begin(), roles.end(), [&](int bits) { return (bits & both) == both; });
    if (none > 0 && parts_[part].role == role) {
      own_notes.push_back(note_on(parts_[part].folder,
                                  "warning: images that have no label, and are passed over: ", none, ", such as ",
                                  indexes_[part].files.name(std::find(roles.begin(), roles.end(), 0) - roles.begin())));
    }
    if (leaked > 0 && role != Role::training)
      own_notes.push_back(
          note_on(parts_[part].folder, "warning: images that are listed for both training and validation: ", leaked));
  }

  std::vector<std::string> classes;
  for (const auto& [name, number] : labels_) {
    if (by_label[number].size() > 0) classes.push_back(name);
  }
  if (std::all_of(classes.begin(), classes.end(), is_integer))
    std::stable_sort(classes.begin(), classes.end(),
                     [](const auto& a, const auto& b) { return std::stoll(a) < std::stoll(b); });
  std::vector<PictureFiles> files;
  files.reserve(classes.size());
  for (const std::string& name : classes) files.push_back(std::move(by_label[labels_.at(name)]));
  SourcePointer source = open_picture_files(path, std::move(classes), std::move(files));
  source->labelling = first_few({descriptions.begin(), descriptions.end()});
  source->notes = std::move(own_notes);
  return source;
}

bool TableLabels::cut_across_folders() const {
  std::set<std::pair<std::string_view, int64_t>> pairs;
  std::set<std::string_view> folders;
  for (const std::vector<Row>& rows : rows_) {
    for (const Row& row : rows) {
      const std::string_view name = indexes_[row.match.part].files.name(row.match.picture),
                             folder = name.substr(0, name.find('/'));
      if (folders.insert(folder).second && labels_.contains(std::string(folder))) return false;
      pairs.emplace(folder, row.label);
    }
  }
  // Labels that are finer or coarser than the folders make one pair for each label, or for each folder.
  return named_ && (folders.size() == 1 || pairs.size() > std::max(folders.size(), labels_.size()));
}

}  // namespace spool::data

// Private: which columns of a table name the pictures, their labels and their parts.
#pragma once

#include <functional>
#include <spool/data/layout/part_names.hpp>
#include <spool/data/text/table.hpp>

namespace spool::data {

/// The number of the picture that a cell names, or -1.
using FindPicture = std::function<int64_t(std::string_view cell)>;

struct LabelColumns {
  size_t file = 0;
  std::vector<size_t> labels = {};  // one; or one for each class, with a 1 in the row's own
  std::optional<size_t> part = {};  // says "train", "val" or "test"
  bool named = false;               // the header calls the label a label, a class or the like

  /// "" if the row has none.
  std::string label_of(const Table& table, const Table::Row& row) const;
  std::optional<Role> role_of(const Table::Row& row) const;
};

/// Makes columns of lines such as "cat 1.jpg 3", which have only spaces between their cells.
void split_at_spaces(Table& table);

/// Takes the table's header. `words` are those of --columns, if any. Gives nothing if no column names pictures, or
/// there is no other; and throws if the columns are in doubt.
std::optional<LabelColumns> find_label_columns(Table& table, const Cells& words, const FindPicture& find);

}  // namespace spool::data

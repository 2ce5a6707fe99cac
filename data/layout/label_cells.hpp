// Private: what the cells of a column of labels mean.
#pragma once

#include <spool/data/images.hpp>
#include <spool/data/text/table.hpp>

namespace spool::data {

/// Digits, with signs, points and commas.
bool is_number(std::string_view cell);

/// Rewrites the cells of a column as the names of their classes, or as "" where there is no label. Measurements and
/// lists are an error, unless the options name the columns, as `advice` does. `named` means that the header calls the
/// column a label.
void read_label_cells(const Table& table, size_t column, bool named, const std::string& advice,
                      const LayoutOptions& options, std::vector<std::string>& cells);

}  // namespace spool::data
